# The checks that need more than one variable, or a duration's length. They fail the plan, as the construct's fail synth.

locals {
  seconds_in = { s = 1, m = 60, h = 3600, d = 86400 }
  # Each is [what, as given, shortest, longest].
  durations = concat(
    var.give_up_after == "never" ? [] : [["give_up_after", var.give_up_after, "10m", "6d"]],
    [for scaling in var.scaling[*] : ["scaling.target_wait", scaling.target_wait, "1s", "12h"]],
    [for rule in coalesce(var.keep, []) : [rule[0], rule[1], "0s", "7d"] if rule[0] == "minimumIdleTime"],
    [for rule in coalesce(var.keep, []) : [rule[0], rule[1], "0s", "365d"] if rule[0] == "minimumAge"],
  )
  seconds = [
    for duration in local.durations : [
      for text in slice(duration, 1, 4) :
      try(regex("^(\\d+(?:\\.\\d+)?)[smhd]$", text)[0] * local.seconds_in[substr(text, -1, 1)], -1)
    ]
  ]
  wrong_durations = [
    for index, duration in local.durations :
    "${duration[0]} must be a number with the unit s, m, h or d, from ${duration[2]} to ${duration[3]}."
    if local.seconds[index][0] < local.seconds[index][1] || local.seconds[index][0] > local.seconds[index][2]
  ]
}

resource "terraform_data" "checks" {
  lifecycle {
    precondition {
      condition     = length(local.wrong_durations) == 0
      error_message = join(" ", local.wrong_durations)
    }

    precondition {
      condition     = var.termination_policy || var.termination_hook || var.central_protection
      error_message = "Nothing would keep a busy instance. Turn on termination_policy, termination_hook or central_protection."
    }

    precondition {
      condition     = !local.hook || var.hook_timeout_seconds * 100 >= var.longest_job_hours * 3600
      error_message = "Auto Scaling ends a hook after 100 timeouts, which is less than the longest job. Raise hook_timeout_seconds to ${ceil(var.longest_job_hours * 36)}, or lower longest_job_hours."
    }

    precondition {
      condition     = !local.scaling || length(local.queues) > 0
      error_message = "scaling follows the backlog of a queue. Give queue_arn."
    }

    precondition {
      condition     = !var.shadow || (!local.scaling && var.replace_outdated == null)
      error_message = "Shadow mode leaves the group as it is. Add scaling and replace_outdated when you turn shadow off."
    }

    precondition {
      condition     = var.handler_dir == null || alltrue(var.replace_outdated[*].ignore_handler_rules)
      error_message = "A roll-out does not see the keep rules and budgets in handler_dir, and would terminate what they keep. Keep those instances with a label and keep, and then set ignore_handler_rules in replace_outdated."
    }

    precondition {
      condition     = var.queue_kms_key_arn == null || var.queue_arn != null
      error_message = "queue_kms_key_arn needs queue_arn."
    }

    # Lambda allows 4,096 bytes, of which the reconciler's other variables can take a quarter.
    precondition {
      condition     = length(jsonencode(local.policy_variable)) <= 3072
      error_message = "The rules, budgets and weights do not fit in Lambda's variables. Give the long ones to createHandler, in handler_dir."
    }

    precondition {
      condition     = var.package != null || fileexists("${local.own_package}/examples/terraform/fence/checks.tf")
      error_message = "This copy of the module is not part of a package. Give package, such as node_modules/idlefence."
    }
  }
}

# A warning at each plan, since doubt keeps instances and only an alarm tells of the bill.
check "alarms_notify_somebody" {
  assert {
    condition     = length(local.alarm_actions) > 0
    error_message = "The fence's alarms notify nobody. Give alarm_topic_arn or alarm_actions."
  }
}
