data "steady_containers" "web" {
  tags = ["web"]
}
