# Three nodes that go from one image to the next, one at a time, and keep their data disks. Change var.image to see it.

resource "steady_image" "os" {
  url      = var.image.url
  checksum = var.image.checksum
}

module "cluster" {
  source   = "./modules/cluster"
  name     = var.name
  image    = steady_image.os.id
  network  = var.network
  ssh_keys = var.ssh_keys
  memory   = var.memory
}

output "addresses" {
  value = module.cluster.addresses
}
