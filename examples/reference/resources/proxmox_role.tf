resource "steady_proxmox_role" "monitor" {
  name       = "Monitor"
  privileges = ["Sys.Audit", "VM.Audit"]
}

# Import: terraform import steady_proxmox_role.monitor Monitor
