resource "steady_proxmox_alias" "office" {
  name    = "office"
  address = "192.0.2.0/24"
}

# Import: terraform import steady_proxmox_alias.office office
