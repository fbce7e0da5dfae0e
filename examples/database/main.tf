# A VM that is made anew from each new image, around a data disk that outlives it.
# To keep the VM as well, use rebuild_on, as examples/cluster does.

variable "protect" {
  description = "Apply false before destroying."
  type        = bool
  default     = true
}

resource "steady_image" "os" {
  url      = var.image.url
  checksum = var.image.checksum
}

resource "steady_disk" "data" {
  name    = "${var.name}-data"
  size    = "10GiB"
  protect = var.protect
}

resource "steady_vm" "db" {
  name   = var.name
  memory = var.memory
  agent  = true
  disks = {
    scsi0 = { image = steady_image.os.id, size = "8GiB" }
    scsi1 = { attach = steady_disk.data.id }
  }
  nics       = { net0 = { network = var.network } }
  cloud_init = { user = "ops", ssh_keys = var.ssh_keys }
  wait_for   = { address = "ipv4" }
  replace_on = ["image"]
}

output "address" {
  value = steady_vm.db.ipv4_address
}
