resource "steady_container" "dns" {
  name     = "dns"
  image    = "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"
  features = { nesting = true }
  mounts = {
    rootfs = { size = "8GiB" }
    mp0    = { path = "/srv", size = "20GiB" }
  }
  nics     = { net0 = { network = "vmbr0", ipv4 = { address = "dhcp" } } }
  ssh_keys = [file("id_ed25519.pub")]
}

# Import: terraform import steady_container.dns dns
