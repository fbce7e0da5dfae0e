# A container on Proxmox VE whose data outlives it. A new image makes a new container around the same disk.

resource "steady_image" "system" {
  url      = var.image.url
  checksum = var.image.checksum
}

resource "steady_disk" "data" {
  size        = "1GiB"
  file_system = true
}

resource "steady_container" "this" {
  name       = var.name
  image      = steady_image.system.id
  replace_on = ["image"]
  features   = { nesting = true }
  mounts = {
    rootfs = { size = "2GiB" }
    mp0    = { path = "/srv", attach = steady_disk.data.id }
  }
  nics     = { net0 = { network = var.network, ipv4 = { address = "dhcp" } } }
  ssh_keys = var.ssh_keys
  wait_for = { address = "ipv4" }
}

output "address" {
  value = steady_container.this.ipv4_address
}
