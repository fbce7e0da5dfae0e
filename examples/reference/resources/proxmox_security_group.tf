resource "steady_proxmox_security_group" "web" {
  name = "web"
  rules = [
    { action = "ACCEPT", protocol = "tcp", port = "80,443" },
    { action = "ACCEPT", macro = "SSH", source = "+admins" },
  ]
}

# Import: terraform import steady_proxmox_security_group.web web
