resource "steady_proxmox_pool" "prod" {
  name        = "prod"
  description = "Production"
}

# Import: terraform import steady_proxmox_pool.prod prod
