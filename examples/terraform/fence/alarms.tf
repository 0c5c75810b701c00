locals {
  alarms = merge(
    {
      GuardsMissing       = "The termination policy, hook, retention or protection is off the group, or the reconciler does not run."
      ReconcilerFaults    = "The reconciler keeps failing."
      FleetSilent         = "An instance's worker has stopped, so it takes no job and is not scaled in."
      FleetUnknown        = "An instance has no record, so it is not scaled in."
      FleetOrphanedHolds  = "A stopped worker has left a hold, which keeps its instance."
      FleetFailing        = "A worker keeps failing its jobs, so its instance may be broken."
      SecondsOldestJob    = "A job has run for longer than longest_job_hours, and may be hung."
      SecondsAboveDesired = "The group has been above its desired capacity for longer than any job runs."
    },
    local.hook ? {
      FleetOverdue  = "A terminating instance has waited too long for a job, which may be hung."
      FleetRetained = "An instance whose hook timed out is still running, and billed."
    } : {},
    local.policy ? { RefreshAtRisk = "An instance refresh is expected to fail at its one-hour deadline." } : {},
    var.shadow ? {} : { RolloutStopped = "A roll-out has stopped, so old instances still run." },
  )
  thresholds = {
    SecondsOldestJob    = var.longest_job_hours * 3600
    SecondsAboveDesired = (var.longest_job_hours + 1) * 3600
  }
  ok_actions       = var.alarm_topic_arn[*]
  alarm_actions    = concat(var.alarm_actions, local.ok_actions)
  group_dimensions = { service = "idlefence", AutoScalingGroupName = var.group_name }
}

resource "aws_cloudwatch_metric_alarm" "fleet" {
  for_each            = local.alarms
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value
  alarm_actions       = local.alarm_actions
  ok_actions          = local.ok_actions
  tags                = var.tags
  namespace           = "idlefence"
  metric_name         = each.key
  dimensions          = local.group_dimensions
  period              = 300
  statistic           = contains(["ReconcilerFaults", "RolloutStopped"], each.key) ? "Maximum" : "Minimum"
  comparison_operator = "GreaterThanThreshold"
  threshold           = lookup(local.thresholds, each.key, 0)
  evaluation_periods  = lookup({ GuardsMissing = 2, RefreshAtRisk = 1, RolloutStopped = 1 }, each.key, 3)
  treat_missing_data  = each.key == "GuardsMissing" ? "breaching" : "notBreaching"
}

locals {
  alias_dimensions = {
    FunctionName = aws_lambda_function.policy.function_name
    Resource     = "${aws_lambda_function.policy.function_name}:${aws_lambda_alias.policy.name}"
  }
}

resource "aws_cloudwatch_metric_alarm" "policy_failing" {
  count               = local.policy ? 1 : 0
  alarm_name          = "${var.name}-PolicyFailing"
  alarm_description   = "The termination policy keeps failing, so the group may not shrink."
  alarm_actions       = local.alarm_actions
  ok_actions          = local.ok_actions
  tags                = var.tags
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  evaluation_periods  = 3
  treat_missing_data  = "notBreaching"

  metric_query {
    id          = "failures"
    expression  = "FILL(policyfaults, 0) + FILL(errors, 0) + FILL(throttles, 0)"
    return_data = true
  }

  dynamic "metric_query" {
    for_each = { PolicyFaults = "idlefence", Errors = "AWS/Lambda", Throttles = "AWS/Lambda" }
    content {
      id = lower(metric_query.key)
      metric {
        namespace   = metric_query.value
        metric_name = metric_query.key
        dimensions  = metric_query.value == "idlefence" ? tomap(local.group_dimensions) : tomap(local.alias_dimensions)
        period      = 300
        stat        = "Sum"
      }
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "policy_slow" {
  count               = local.policy ? 1 : 0
  alarm_name          = "${var.name}-PolicySlow"
  alarm_description   = "The policy's calls come near their deadline."
  alarm_actions       = local.alarm_actions
  ok_actions          = local.ok_actions
  tags                = var.tags
  namespace           = "AWS/Lambda"
  metric_name         = "Duration"
  dimensions          = local.alias_dimensions
  period              = 300
  extended_statistic  = "p90"
  comparison_operator = "GreaterThanThreshold"
  threshold           = 1000
  evaluation_periods  = 3
  treat_missing_data  = "notBreaching"
}
