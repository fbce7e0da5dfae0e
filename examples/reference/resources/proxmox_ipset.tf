resource "steady_proxmox_ipset" "admins" {
  name      = "admins"
  addresses = ["192.0.2.0/24", "2001:db8::/64"]
  excluded  = ["192.0.2.99"]
}

# Import: terraform import steady_proxmox_ipset.admins admins
