resource "steady_proxmox_user" "ann" {
  name        = "ann@pve"
  groups      = ["ops"]
  password_wo = var.password
}

# Import: terraform import steady_proxmox_user.ann ann@pve
