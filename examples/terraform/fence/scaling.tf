# With `scaling`, each of the reconciler's passes sends itself that minute's ticks through this queue.

# The ticks need no dead-letter queue, because every pass sends new ones. A tick's delay counts toward its retention.
resource "aws_sqs_queue" "ticks" {
  count                      = local.scaling ? 1 : 0
  name                       = "${var.name}-ticks"
  visibility_timeout_seconds = local.reconciler_timeout
  message_retention_seconds  = 120
  sqs_managed_sse_enabled    = true
  tags                       = var.tags
}

resource "aws_sqs_queue_policy" "ticks" {
  count     = local.scaling ? 1 : 0
  queue_url = aws_sqs_queue.ticks[0].url
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [merge(local.deny_without_tls, { Resource = aws_sqs_queue.ticks[0].arn })]
  })
}

# A batching window would delay each tick. A limit on concurrency would keep Lambda from polling an idle queue less.
resource "aws_lambda_event_source_mapping" "ticks" {
  count            = local.scaling ? 1 : 0
  event_source_arn = aws_sqs_queue.ticks[0].arn
  function_name    = aws_lambda_function.reconciler.arn
  tags             = var.tags
}

# The reconciler publishes this metric only when it has sized the fleet, so what counts is that it is there.
resource "aws_cloudwatch_metric_alarm" "scaling_stopped" {
  count               = local.scaling ? 1 : 0
  alarm_name          = "${var.name}-ScalingStopped"
  alarm_description   = "The fleet is not being sized, so jobs may wait and idle instances stay."
  alarm_actions       = local.alarm_actions
  ok_actions          = local.ok_actions
  tags                = var.tags
  namespace           = "idlefence"
  metric_name         = "SlotsWanted"
  dimensions          = local.group_dimensions
  period              = 300
  statistic           = "SampleCount"
  comparison_operator = "LessThanThreshold"
  threshold           = 1
  evaluation_periods  = 2
  treat_missing_data  = "breaching"
}
