# The machines of a Kubernetes cluster on Proxmox VE, with all that surrounds them.

resource "steady_proxmox_pool" "this" {
  name = var.name
}

resource "steady_proxmox_ipset" "admins" {
  name      = "${var.name}-admins"
  addresses = var.admins
}

# No guest's firewall filters while the cluster's is off.
resource "steady_proxmox_firewall" "cluster" {
  rules = [{ action = "ACCEPT", protocol = "tcp", port = "22,8006", source = steady_proxmox_ipset.admins.reference }]
}

resource "steady_proxmox_security_group" "node" {
  name = "${var.name}-node"
  rules = [
    { action = "ACCEPT", source = var.subnet, description = "The nodes among themselves" },
    { action = "ACCEPT", macro = "SSH", source = steady_proxmox_ipset.admins.reference },
  ]
  depends_on = [steady_proxmox_firewall.cluster]
}

resource "steady_cloned_vm" "control" {
  count      = 3
  name       = "${var.name}-control-${count.index}"
  clone      = { vm = var.template, storage = var.storage }
  cpus       = 2
  memory     = "4GiB"
  nics       = { net0 = { network = var.network } }
  cloud_init = { user = "ops", ssh_keys = var.ssh_keys }
  wait_for   = { address = "ipv4" }
  proxmox    = { pool = steady_proxmox_pool.this.name }

  ha            = {}
  spread_group  = "${var.name}-control"
  restart_group = "${var.name}-control"
  firewall = {
    rules = [
      { group = steady_proxmox_security_group.node.name },
      { action = "ACCEPT", protocol = "tcp", port = 6443, source = steady_proxmox_ipset.admins.reference },
    ]
  }
}

resource "steady_cloned_vm" "worker" {
  count      = 2
  name       = "${var.name}-worker-${count.index}"
  clone      = { vm = var.template, storage = var.storage }
  cpus       = 4
  memory     = "8GiB"
  nics       = { net0 = { network = var.network } }
  cloud_init = { user = "ops", ssh_keys = var.ssh_keys }
  wait_for   = { address = "ipv4" }
  proxmox    = { pool = steady_proxmox_pool.this.name }
  firewall   = { rules = [{ group = steady_proxmox_security_group.node.name }] }
}

# The CSI driver attaches volumes to the nodes, and needs no more than that.
resource "steady_proxmox_role" "csi" {
  name       = "${var.name}-csi"
  privileges = ["VM.Audit", "VM.Config.Disk", "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"]
}

resource "steady_proxmox_user" "csi" {
  name = "${var.name}-csi@pve"
}

resource "steady_proxmox_acl" "csi" {
  for_each = { nodes = "/pool/${steady_proxmox_pool.this.id}", volumes = "/storage/${var.storage}" }
  path     = each.value
  role     = steady_proxmox_role.csi.id
  user     = steady_proxmox_user.csi.id
}

resource "steady_proxmox_token" "csi" {
  user                 = steady_proxmox_user.csi.id
  name                 = "driver"
  privilege_separation = false
}

output "control_plane" {
  value = steady_cloned_vm.control[*].ipv4_address
}

output "csi_token" {
  value     = steady_proxmox_token.csi.api_token
  sensitive = true
}
