variable "name" { type = string }
variable "image" { type = string }
variable "network" { type = string }
variable "ssh_keys" { type = list(string) }
variable "memory" { type = string }

resource "steady_vm" "node" {
  count      = 3
  name       = "${var.name}-${count.index}"
  memory     = var.memory
  agent      = true
  disks      = { scsi0 = { image = var.image, size = "8GiB" }, scsi1 = { size = "1GiB" } }
  nics       = { net0 = { network = var.network } }
  cloud_init = { user = "ops", ssh_keys = var.ssh_keys }

  # A new image is a new scsi0 in the same VM.
  rebuild_on = ["image"]

  # A node goes down only while the others report their addresses.
  restart_group = var.name
  wait_for      = { address = "ipv4" }
}

output "addresses" {
  value = { for vm in steady_vm.node : vm.name => vm.ipv4_address }
}
