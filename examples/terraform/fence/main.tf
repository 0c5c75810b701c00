# The table, the termination policy and the reconciler. This module does not touch the group: its outputs say what to set there.

terraform {
  required_version = ">= 1.6"

  required_providers {
    aws      = { source = "hashicorp/aws", version = "~> 6.46" }
    archive  = { source = "hashicorp/archive", version = "~> 2.8" }
    external = { source = "hashicorp/external", version = "~> 2.3" }
  }
}

data "aws_partition" "current" {}
data "aws_caller_identity" "current" {}
data "aws_region" "current" {}

# Git holds the source of the functions and not their bundles, so a module that came from git builds them at its first
# plan. The npm package has the bundles, and no scripts.
data "external" "build" {
  count       = var.package == null && fileexists("${local.own_package}/scripts/terraform-build.mjs") ? 1 : 0
  program     = ["node", "scripts/terraform-build.mjs"]
  working_dir = local.own_package
}

locals {
  own_package = "${path.module}/../../.."
  # Whatever reads the package waits for the build, since this names it.
  package = coalesce(var.package, one(data.external.build[*].working_dir), local.own_package)

  partition    = data.aws_partition.current.partition
  domain       = data.aws_partition.current.dns_suffix
  account_id   = data.aws_caller_identity.current.account_id
  account      = "${data.aws_region.current.region}:${local.account_id}"
  roles        = "arn:${local.partition}:iam::${local.account_id}:role"
  default_role = "${local.roles}/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"

  # Shadow mode turns every safeguard off.
  policy     = var.termination_policy && !var.shadow
  hook       = var.termination_hook && !var.shadow
  protection = var.central_protection && !var.shadow
  retains    = local.hook && var.retain_on_abandon
  scaling    = var.scaling != null
  hook_name  = "idlefence"

  # A splat leaves a list as it is, and makes a list of null or of one ARN.
  queues = [
    for arn in var.queue_arn[*] : {
      arn  = arn
      fifo = endswith(arn, ".fifo")
      name = split(":", arn)[5]
      url  = "https://sqs.${split(":", arn)[3]}.${local.domain}/${join("/", slice(split(":", arn), 4, 6))}"
    }
  ]

  policy_options = {
    for name, value in {
      keep        = var.keep
      prefer      = var.prefer
      budgets     = var.budgets
      cordons     = var.cordons
      strictZones = var.strict_zones
      weights     = var.weights
    } : name => value if value != null
  }
  policy_variable = length(local.policy_options) > 0 ? { IDLEFENCE_POLICY = jsonencode(local.policy_options) } : {}

  deny_without_tls = {
    Effect    = "Deny"
    Action    = "sqs:*"
    Principal = { AWS = "*" }
    Condition = { Bool = { "aws:SecureTransport" = "false" } }
  }
}
