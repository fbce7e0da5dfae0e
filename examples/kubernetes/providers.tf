terraform {
  required_providers {
    steady = { source = "terraform.local/steady/steady" }
  }
}
