resource "steady_image" "os" {
  name = "kept-os"
  file = "os.raw"
}

resource "steady_disk" "data" {
  name = "kept-data"
  size = "64 MiB"
}

resource "steady_vm" "golden" {
  name        = "kept-golden"
  description = "A template"
  template    = true
  memory      = "256M"
  disks       = { scsi0 = { size = "1GiB" } }
  nics        = { net0 = { network = "vmbr0" }, net1 = { network = "vmbr0" } }
}

resource "steady_cloned_vm" "web" {
  name   = "kept-web"
  power  = "off"
  clone  = { vm = steady_vm.golden.name }
  remove = ["net0"]
  cpus   = 2
  disks  = { scsi0 = { size = "2GiB" } }
}

resource "steady_snapshot" "web" {
  vm          = steady_cloned_vm.web.id
  name        = "base"
  description = "Before <anything>"
}

resource "steady_vm" "db" {
  name           = "kept-db"
  description    = "Two\nlines"
  tags           = ["kept", "db"]
  memory         = "128MiB"
  max_cpus       = 2
  rebuild_on     = ["image"]
  restart_group  = "kept"
  force_shutdown = true
  timeouts       = { shutdown = "1s" }
  disks = {
    scsi0 = { image = steady_image.os.id, size = "1GiB", limits = { read_iops = 500, write_iops = 500 } }
    scsi1 = { attach = steady_disk.data.id }
    ide2  = { iso = "" }
  }
  nics = {
    net0 = { network = "vmbr0", ipv4 = { address = "192.0.2.10/24", gateway = "192.0.2.1" } }
  }
  cloud_init = {
    user        = "ops"
    password    = "example"
    ssh_keys    = ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f example"]
    dns_servers = ["192.0.2.53"]
  }
  libvirt = { accelerator = "emulation", xml = "<title>Kept</title>" }
  proxmox = { startup = "order=2", config = { cpuunits = "50" } }
  vsphere = { extra_config = { "guestinfo.role" = "db" }, boot_delay = 2000 }
}

resource "steady_vm" "efi" {
  name            = "kept-efi"
  power           = "off"
  protect         = true
  firmware        = "efi"
  memory          = "1GiB"
  max_memory      = "2GiB"
  agent           = true
  serials         = { serial0 = {} }
  secrets_version = "1"
  cloud_init      = { user_data_wo = "#cloud-config\nruncmd: [date]" }
  libvirt         = { graphics = { password = "example" } }
}
