resource "steady_proxmox_group" "ops" {
  name = "ops"
}

# Import: terraform import steady_proxmox_group.ops ops
