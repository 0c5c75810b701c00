# The hook's notices reach the reconciler in batches. The schedule finds every instance whose notice was lost.

resource "aws_cloudwatch_event_rule" "notices" {
  count = local.hook ? 1 : 0
  name  = "${var.name}-notices"
  tags  = var.tags
  event_pattern = jsonencode({
    source      = ["aws.autoscaling"]
    detail-type = ["EC2 Instance-terminate Lifecycle Action"]
    detail      = { AutoScalingGroupName = [var.group_name], LifecycleHookName = [local.hook_name] }
  })
}

resource "aws_sqs_queue" "notices" {
  count                      = local.hook ? 1 : 0
  name                       = "${var.name}-notices"
  visibility_timeout_seconds = local.reconciler_timeout
  message_retention_seconds  = 900
  sqs_managed_sse_enabled    = true
  tags                       = var.tags
}

resource "aws_sqs_queue_policy" "notices" {
  count     = local.hook ? 1 : 0
  queue_url = aws_sqs_queue.notices[0].url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sqs:SendMessage"
      Principal = { Service = "events.amazonaws.com" }
      Resource  = aws_sqs_queue.notices[0].arn
      Condition = { ArnEquals = { "aws:SourceArn" = aws_cloudwatch_event_rule.notices[0].arn } }
    }, merge(local.deny_without_tls, { Resource = aws_sqs_queue.notices[0].arn })]
  })
}

resource "aws_cloudwatch_event_target" "notices" {
  count = local.hook ? 1 : 0
  rule  = aws_cloudwatch_event_rule.notices[0].name
  arn   = aws_sqs_queue.notices[0].arn
}

resource "aws_lambda_event_source_mapping" "notices" {
  count                              = local.hook ? 1 : 0
  event_source_arn                   = aws_sqs_queue.notices[0].arn
  function_name                      = aws_lambda_function.reconciler.arn
  batch_size                         = 500
  maximum_batching_window_in_seconds = 5
  tags                               = var.tags

  scaling_config {
    maximum_concurrency = 2
  }
}
