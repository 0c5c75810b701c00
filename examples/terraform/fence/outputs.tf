output "alias_arn" {
  description = "The termination policy. It goes first in the group's termination_policies."
  value       = aws_lambda_alias.policy.arn
  # Auto Scaling tests the permission at the moment that a group names the alias.
  depends_on = [aws_lambda_permission.auto_scaling]
}

output "termination_policies" {
  description = "The group's termination_policies: the alias, unless the policy is off, and then Default."
  value       = local.policy ? [aws_lambda_alias.policy.arn, "Default"] : ["Default"]
  depends_on  = [aws_lambda_permission.auto_scaling]
}

output "protect_from_scale_in" {
  description = "The group's protect_from_scale_in."
  value       = local.protection
}

output "terminate_hook_abandon" {
  description = "The terminate_hook_abandon of the group's instance_lifecycle_policy."
  value       = local.retains || var.keep_retained ? "retain" : "terminate"
}

output "hooks" {
  description = "The for_each of the group's aws_autoscaling_lifecycle_hook: one hook by its name, or none."
  value = {
    for name in local.hook ? [local.hook_name] : [] : name => {
      heartbeat_timeout = var.hook_timeout_seconds
      # The group retains an instance only where a timeout counts as ABANDON.
      default_result = local.retains ? "ABANDON" : "CONTINUE"
    }
  }
  # A hook that nothing serves keeps every instance for a whole timeout.
  depends_on = [aws_cloudwatch_event_target.schedule, aws_lambda_permission.schedule]
}

output "hook_name" {
  description = "The name of the group's termination lifecycle hook."
  value       = local.hook_name
  depends_on  = [aws_cloudwatch_event_target.schedule, aws_lambda_permission.schedule]
}

output "instance_policy_arn" {
  description = "Attach it to the instances' role."
  value       = aws_iam_policy.worker.arn
}

output "table_name" {
  description = "The workers' IDLEFENCE_TABLE."
  value       = local.table_name
}

output "worker_environment" {
  description = "The table, the group and the queues, as the variables that a worker reads."
  value = merge(
    { IDLEFENCE_TABLE = local.table_name, IDLEFENCE_GROUP = var.group_name },
    length(local.queues) > 0 ? { IDLEFENCE_QUEUE_URL = join(",", local.queues[*].url) } : {},
  )
}

output "package" {
  description = "The folder of the built idlefence. Its dist/instance has the installer for instances."
  value       = local.package
}

output "policy_role_name" {
  description = "The role of the policy's function, for what a handler of your own needs."
  value       = aws_iam_role.policy.name
}

output "policy_log_group" {
  description = "Has one line for each call from Auto Scaling."
  value       = aws_cloudwatch_log_group.policy.name
}

output "reconciler_log_group" {
  description = "Says what the reconciler did, and why."
  value       = aws_cloudwatch_log_group.reconciler.name
}

output "alarm_arns" {
  description = "The fence's alarms."
  value       = local.alarm_arns
}
