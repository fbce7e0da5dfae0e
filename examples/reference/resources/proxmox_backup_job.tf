resource "steady_proxmox_backup_job" "nightly" {
  name     = "nightly"
  schedule = "02:00"
  storage  = "backups"
  pool     = "prod"
  keep     = { daily = 7, weekly = 4 }
}

# Import: terraform import steady_proxmox_backup_job.nightly nightly
