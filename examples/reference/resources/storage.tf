resource "steady_storage" "fast" {
  name = "fast"
  path = "/srv/fast/images"
}

# On Proxmox VE:
resource "steady_storage" "backups" {
  name    = "backups"
  type    = "nfs"
  server  = "nas.example.com"
  export  = "/backups"
  content = ["backup"]
}

# Import by name or id: terraform import steady_storage.fast fast
