variable "name" {
  type    = string
  default = "files"
}

variable "image" {
  description = "A container template: a tar archive of a root file system."
  type        = object({ url = string, checksum = optional(string) })
}

variable "network" {
  description = "A bridge with DHCP."
  type        = string
}

variable "ssh_keys" {
  type = list(string)
}
