# The alarms, the fleet's size, the fleet as the reconciler sees it, the policy's calls, and roll-outs.

locals {
  of_group = ["AutoScalingGroupName", var.group_name, "service", "idlefence"]
  of_alias = flatten([for name, value in local.alias_dimensions : [name, value]])

  # `ours` has the names of idlefence's metrics by statistic, and `others` has whole metrics.
  graphs = [
    {
      when  = var.shadow
      title = "Jobs killed, and those that idlefence would have saved"
      width = 24
      ours  = { Sum = ["JobsKilled", "JobsSavable"] }
    },
    {
      when    = true
      title   = "Instances"
      stacked = true
      ours    = { Average = ["FleetBusy", "FleetIdle", "FleetCordoned", "FleetClaimed", "FleetSilent", "FleetUnknown", "FleetOrphanedHolds"] }
    },
    {
      when  = true
      title = "The oldest running job, and time above desired capacity"
      ours  = { Maximum = ["SecondsOldestJob", "SecondsAboveDesired"] }
      lines = [{ value = var.longest_job_hours * 3600, label = "longest_job_hours" }]
    },
    {
      when  = true
      title = "What needs a person"
      ours  = { Maximum = ["FleetSilent", "FleetUnknown", "FleetOrphanedHolds", "FleetFailing", "FleetOverdue", "FleetRetained", "GuardsMissing", "ReconcilerFaults"] }
    },
    {
      when  = local.policy
      title = "What the policy is asked, and gives"
      ours  = { Maximum = ["CapacityWanted", "InstancesCordoned", "InstancesInDoubt"], Sum = ["InstancesReturned"] }
    },
    {
      when   = local.policy
      title  = "Time to answer"
      others = [for stat in ["p50", "p90", "Maximum"] : concat(["AWS/Lambda", "Duration"], local.of_alias, [{ stat = stat, label = stat }])]
      lines  = [{ value = 1000, label = "Alarm" }]
    },
    {
      when   = local.policy
      title  = "Failed calls, and a refresh at risk"
      ours   = { Sum = ["PolicyFaults"], Maximum = ["RefreshAtRisk"] }
      others = [for name in ["Errors", "Throttles"] : concat(["AWS/Lambda", name], local.of_alias, [{ stat = "Sum" }])]
    },
    {
      when  = !var.shadow
      title = "Old instances that a roll-out has left, and whether it has stopped"
      width = 24
      ours  = { Maximum = ["RolloutStopped", "RolloutRemaining"] }
    },
  ]

  backlog_graph = {
    when   = local.scaling
    title  = "The backlog and the slots"
    width  = 12
    period = 60
    ours   = { Maximum = ["SlotsReady", "SlotsWanted"] }
    others = [
      for pair in setproduct(range(length(local.queues)), ["Visible", "NotVisible"]) : [
        "AWS/SQS", "ApproximateNumberOfMessages${pair[1]}", "QueueName", local.queues[pair[0]].name,
        { stat = "Maximum", label = "${pair[1] == "Visible" ? "Waiting in" : "In flight from"} ${local.queues[pair[0]].name}" },
      ]
    ]
  }

  graph_widgets = [
    for graph in concat([local.backlog_graph], local.graphs) : {
      type   = "metric"
      width  = try(graph.width, 8)
      height = 6
      properties = {
        title       = graph.title
        view        = "timeSeries"
        region      = data.aws_region.current.region
        period      = try(graph.period, 300)
        stacked     = try(graph.stacked, false)
        yAxis       = { left = { min = 0 } }
        annotations = { horizontal = try(graph.lines, []) }
        metrics = concat(try(graph.others, []), [
          for stat, names in try(graph.ours, {}) : [for name in names : concat(["idlefence", name], local.of_group, [{ stat = stat }])]
        ]...)
      }
    } if graph.when
  ]

  # These are made from the names, so that a first plan already shows the dashboard.
  alarm_arns = formatlist("arn:${local.partition}:cloudwatch:${local.account}:alarm:%s", concat(
    [for alarm in aws_cloudwatch_metric_alarm.fleet : alarm.alarm_name],
    aws_cloudwatch_metric_alarm.policy_failing[*].alarm_name,
    aws_cloudwatch_metric_alarm.policy_slow[*].alarm_name,
    aws_cloudwatch_metric_alarm.scaling_stopped[*].alarm_name,
  ))
  alarms_widget = { type = "alarm", width = 24, height = 3, properties = { title = "Alarms", alarms = local.alarm_arns } }

  reasons_widgets = [
    for _ in var.scaling[*] : {
      type   = "log"
      width  = 12
      height = 6
      properties = {
        title  = "Why the size is what it is"
        view   = "table"
        region = data.aws_region.current.region
        query = join("\n| ", [
          "SOURCE '${aws_cloudwatch_log_group.reconciler.name}' | filter event = \"sized\"",
          "fields @timestamp, desiredCapacity, reason, waiting, running, readySlots, bootingSlots, message",
          "sort @timestamp desc",
          "limit 50",
        ])
      }
    }
  ]
}

resource "aws_cloudwatch_dashboard" "fence" {
  count          = var.dashboard ? 1 : 0
  dashboard_name = var.name
  dashboard_body = jsonencode({
    start   = "-PT12H"
    widgets = concat([local.alarms_widget], local.reasons_widgets, local.graph_widgets)
  })
}
