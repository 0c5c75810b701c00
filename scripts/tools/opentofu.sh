#!/usr/bin/env bash
# Installs OpenTofu and the Terraform example's providers from conda-forge. Prints the folder with bin/ and plugins/.
source "$(dirname "$0")/install.sh"

create_environment() {
  install_conda opentofu=1.11.5 terraform-provider-aws=6.46.0 terraform-provider-archive=2.8.0 terraform-provider-external=2.4.0
  # conda-forge files the providers under Terraform's registry, and OpenTofu looks for them under its own.
  mv plugins/registry.terraform.io plugins/registry.opentofu.org
}

install_once opentofu create_environment
