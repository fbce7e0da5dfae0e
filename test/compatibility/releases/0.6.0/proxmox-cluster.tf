resource "steady_proxmox_pool" "kept" {
  name = "kept"
}

resource "steady_proxmox_role" "kept" {
  name = "Kept"
  privileges = ["VM.Audit"]
}

resource "steady_proxmox_group" "kept" {
  name = "kept"
}

resource "steady_proxmox_user" "kept" {
  name = "kept@pve"
  groups = [steady_proxmox_group.kept.id]
  password_wo = "an example"
}

resource "steady_proxmox_token" "kept" {
  user = steady_proxmox_user.kept.id
  name = "kept"
  rotation = "1"
}

resource "steady_proxmox_acl" "kept" {
  path = "/vms"
  role = steady_proxmox_role.kept.id
  token = steady_proxmox_token.kept.id
}

resource "steady_proxmox_alias" "kept" {
  name = "kept"
  address = "192.0.2.1"
}

resource "steady_proxmox_ipset" "kept" {
  name = "kept"
  addresses = [steady_proxmox_alias.kept.id]
}

resource "steady_proxmox_security_group" "kept" {
  name = "kept"
  rules = [{ action = "ACCEPT", macro = "SSH", source = steady_proxmox_ipset.kept.reference }]
}

resource "steady_proxmox_firewall" "kept" {
  rules = [{ group = steady_proxmox_security_group.kept.id }]
}

resource "steady_proxmox_mapping" "kept" {
  name = "kept"
  type = "usb"
  devices = [{ host = "pve", id = "1050:0407" }]
}

resource "steady_storage" "kept" {
  name = "kept"
  path = "/srv/kept"
  content = ["backup"]
}

resource "steady_proxmox_backup_job" "kept" {
  name = "kept"
  schedule = "daily"
  storage = steady_storage.kept.id
  guests = [steady_container.kept.id]
  keep = { last = 3 }
}

resource "steady_network" "kept" {
  name = "kept"
  ipv4 = { address = "10.0.5.1/24" }
}

resource "steady_disk" "kept" {
  size = "16MiB"
  file_system = true
}

resource "steady_container" "kept" {
  name = "kept"
  host = "pve"
  power = "off"
  image = "shared:vztmpl/system.tar.gz"
  description = "Kept"
  mounts = { rootfs = { size = "32MiB" }, mp0 = { path = "/srv", attach = steady_disk.kept.id } }
  nics = { net0 = { network = steady_network.kept.id, mac = "52:54:00:00:05:10" } }
  proxmox = { pool = steady_proxmox_pool.kept.id }
  spread_group = "kept"
  ha = { hosts = { pve = 1 } }
  firewall = { rules = [{ action = "ACCEPT", protocol = "udp", port = 53 }] }
}
