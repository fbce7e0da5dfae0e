resource "steady_proxmox_firewall" "cluster" {
  rules = [{ action = "ACCEPT", protocol = "tcp", port = "22,8006", source = "192.0.2.0/24" }]
}

# Import: terraform import steady_proxmox_firewall.cluster cluster
