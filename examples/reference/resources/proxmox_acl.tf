resource "steady_proxmox_acl" "ops" {
  path  = "/pool/prod"
  role  = "PVEVMUser"
  group = "ops"
}

# Import: terraform import steady_proxmox_acl.ops '/pool/prod?ops?PVEVMUser'
