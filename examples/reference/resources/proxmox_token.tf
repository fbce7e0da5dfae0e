resource "steady_proxmox_token" "ci" {
  user     = "ann@pve"
  name     = "ci"
  rotation = "2030-01"
}

# Import: terraform import steady_proxmox_token.ci 'ann@pve!ci'
