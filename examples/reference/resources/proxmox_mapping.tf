resource "steady_proxmox_mapping" "gpu" {
  name    = "gpu"
  type    = "pci"
  devices = [{ host = "pve", id = "10de:2204", path = "0000:01:00.0", subsystem_id = "1043:87af", iommu_group = 14 }]
}

# Import: terraform import steady_proxmox_mapping.gpu pci/gpu
