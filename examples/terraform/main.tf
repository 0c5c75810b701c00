# A queue, and a fenced group that works on it. For a group of your own, copy the lines marked "fence".

terraform {
  required_version = ">= 1.6"

  required_providers {
    aws     = { source = "hashicorp/aws", version = "~> 6.56" }
    archive = { source = "hashicorp/archive", version = "~> 2.8" }
  }
}

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${var.name}-dead-letters"
  message_retention_seconds = 14 * 24 * 3600
  sqs_managed_sse_enabled   = true
}

resource "aws_sqs_queue" "jobs" {
  name                       = "${var.name}-jobs"
  visibility_timeout_seconds = 120
  sqs_managed_sse_enabled    = true
  redrive_policy             = jsonencode({ deadLetterTargetArn = aws_sqs_queue.dead_letters.arn, maxReceiveCount = 5 })
}

# A new account has no such role before its first group, which is too late for the permission. One with a suffix can
# be made in any account.
resource "aws_iam_service_linked_role" "auto_scaling" {
  aws_service_name = "autoscaling.amazonaws.com"
  custom_suffix    = var.name
}

# fence
module "fence" {
  source                  = "./fence"
  name                    = var.name
  group_name              = var.name
  package                 = var.package
  queue_arn               = aws_sqs_queue.jobs.arn
  service_linked_role_arn = aws_iam_service_linked_role.auto_scaling.arn
  worker_installed        = var.attached
  give_up_after           = var.give_up_after
  alarm_actions           = var.alarm_actions

  # These wait until the group names the policy, and so until every instance has a worker.
  scaling          = var.attached ? { target_wait = var.target_wait } : null
  replace_outdated = var.attached ? { surge = "25%" } : null
}

# fence
resource "aws_iam_role_policy_attachment" "worker" {
  role       = aws_iam_role.instance.name
  policy_arn = module.fence.instance_policy_arn
}

# fence: give no desired_capacity, which an apply would put back, and no instance_refresh, which replace_outdated stands in for.
resource "aws_autoscaling_group" "workers" {
  name                    = var.name
  min_size                = 0
  max_size                = var.max_size
  vpc_zone_identifier     = var.subnet_ids
  service_linked_role_arn = aws_iam_service_linked_role.auto_scaling.arn

  launch_template {
    id      = aws_launch_template.worker.id
    version = aws_launch_template.worker.latest_version
  }

  # fence: the function goes first.
  termination_policies  = var.attached ? module.fence.termination_policies : ["Default"]
  protect_from_scale_in = module.fence.protect_from_scale_in

  # fence: an instance whose hook times out keeps running, and the reconciler terminates it once it is free.
  instance_lifecycle_policy {
    retention_triggers {
      terminate_hook_abandon = module.fence.terminate_hook_abandon
    }
  }

  # fence: a destroy scales the group in, waits this long for running jobs, and then fails.
  timeouts {
    delete = "5h"
  }

  # fence: all that jobs need to finish must outlast the group. Add your routes and endpoints.
  depends_on = [
    module.fence,
    aws_iam_role_policy_attachment.worker,
    aws_iam_role_policy.download,
    aws_vpc_security_group_egress_rule.all,
  ]
}

# fence: lets jobs finish where the policy is not asked. Auto Scaling ends a hook after 100 timeouts, or 48 hours.
resource "aws_autoscaling_lifecycle_hook" "fence" {
  for_each               = module.fence.hooks
  name                   = each.key
  autoscaling_group_name = aws_autoscaling_group.workers.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = each.value.heartbeat_timeout
  default_result         = each.value.default_result
}

moved {
  from = aws_autoscaling_lifecycle_hook.fence
  to   = aws_autoscaling_lifecycle_hook.fence["idlefence"]
}

output "group_name" {
  value = aws_autoscaling_group.workers.name
}

output "queue_url" {
  value = aws_sqs_queue.jobs.url
}

output "table_name" {
  value = module.fence.table_name
}

output "alias_arn" {
  value = module.fence.alias_arn
}

output "policy_log_group" {
  value = module.fence.policy_log_group
}
