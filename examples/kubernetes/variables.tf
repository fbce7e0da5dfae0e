variable "name" {
  type    = string
  default = "k8s"
}

variable "template" {
  description = "A template on shared storage, with cloud-init and the guest agent."
  type        = string
}

variable "storage" {
  description = "A shared storage, for the nodes' disks and for the CSI driver's volumes."
  type        = string
}

variable "network" {
  description = "A bridge with DHCP."
  type        = string
}

variable "subnet" {
  description = "That bridge's network, in CIDR form."
  type        = string
}

variable "admins" {
  description = "The networks that may reach SSH, the Kubernetes API and Proxmox VE itself."
  type        = list(string)
}

variable "ssh_keys" {
  type = list(string)
}
