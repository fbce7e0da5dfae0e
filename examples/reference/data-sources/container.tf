data "steady_container" "dns" {
  name = "dns"
}

output "address" {
  value = data.steady_container.dns.ipv4_address
}
