# Serves the termination hook, sets protection, sizes the fleet, replaces instances and publishes the fleet's metrics.

locals {
  group_arn          = "arn:${local.partition}:autoscaling:${local.account}:autoScalingGroup:*:autoScalingGroupName/${var.group_name}"
  reconciler_timeout = 360
  consume            = ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]

  # Each grant is made where its condition holds, and it has a resource.
  reconciler_grants = [
    { when = true, on = [local.table_arn], actions = ["dynamodb:BatchGetItem", "dynamodb:DeleteItem", "dynamodb:PutItem"] },
    { when = true, on = ["${local.table_arn}/index/candidates"], actions = ["dynamodb:Query"] },
    { when = true, on = local.table_keys, actions = ["kms:Decrypt"] },
    { when = true, on = ["${aws_cloudwatch_log_group.reconciler.arn}:*"], actions = ["logs:CreateLogStream", "logs:PutLogEvents"] },
    { when = true, on = ["*"], actions = ["autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLaunchConfigurations"] },
    { when = true, on = ["*"], actions = ["autoscaling:DescribeWarmPool", "ec2:DescribeInstances"] },
    { when = var.shadow, on = ["*"], actions = ["autoscaling:DescribeScalingActivities"] },
    { when = !var.shadow, on = [local.group_arn], actions = ["autoscaling:TerminateInstanceInAutoScalingGroup"] },
    # These are granted without replace_outdated too, since an operator can start a roll-out at any time.
    { when = !var.shadow, on = [local.group_arn], actions = ["autoscaling:EnterStandby", "autoscaling:ExitStandby", "autoscaling:SetDesiredCapacity"] },
    { when = !var.shadow, on = ["*"], actions = ["autoscaling:DescribeInstanceRefreshes", "ec2:DescribeLaunchTemplates"] },
    { when = local.hook, on = ["*"], actions = ["autoscaling:DescribeLifecycleHooks"] },
    { when = local.hook, on = [local.group_arn], actions = ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"] },
    { when = local.hook, on = aws_sqs_queue.notices[*].arn, actions = concat(local.consume, ["sqs:ChangeMessageVisibility", "sqs:GetQueueUrl"]) },
    { when = local.protection, on = [local.group_arn], actions = ["autoscaling:SetInstanceProtection"] },
    { when = local.scaling, on = local.queues[*].arn, actions = ["sqs:GetQueueAttributes"] },
    { when = local.scaling, on = aws_sqs_queue.ticks[*].arn, actions = concat(local.consume, ["sqs:SendMessage"]) },
  ]

  # The alias's ARN and the queue's URL are made from their names, since one unknown value would hide all from a plan.
  reconciler_variables = merge(
    {
      IDLEFENCE_TABLE            = local.table_name
      IDLEFENCE_GROUP            = var.group_name
      IDLEFENCE_LONGEST_JOB      = "${var.longest_job_hours}h"
      IDLEFENCE_GIVE_UP_AFTER    = var.give_up_after
      IDLEFENCE_WORKER_INSTALLED = tostring(var.worker_installed)
      IDLEFENCE_KEEP_RETAINED    = tostring(var.keep_retained)
    },
    var.shadow ? { IDLEFENCE_SHADOW = "true" } : local.policy_variable,
    local.policy ? { IDLEFENCE_ALIAS_ARN = "arn:${local.partition}:lambda:${local.account}:function:${var.name}:${aws_lambda_alias.policy.name}" } : {},
    local.hook ? { IDLEFENCE_HOOK = local.hook_name } : {},
    local.protection ? { IDLEFENCE_CENTRAL_PROTECTION = "true" } : {},
    { for rollout in var.replace_outdated[*] : "IDLEFENCE_REPLACE_OUTDATED" => rollout.surge },
    local.scaling ? {
      IDLEFENCE_TARGET_WAIT    = var.scaling.target_wait
      IDLEFENCE_QUEUE_URLS     = join(",", local.queues[*].url)
      IDLEFENCE_TICK_QUEUE_URL = "https://sqs.${data.aws_region.current.region}.${local.domain}/${local.account_id}/${aws_sqs_queue.ticks[0].name}"
    } : {},
  )
}

resource "aws_iam_role" "reconciler" {
  name               = "${var.name}-reconciler"
  assume_role_policy = aws_iam_role.policy.assume_role_policy
  tags               = var.tags
}

data "aws_iam_policy_document" "reconciler" {
  dynamic "statement" {
    for_each = [for grant in local.reconciler_grants : grant if grant.when && length(grant.on) > 0]
    content {
      actions   = statement.value.actions
      resources = statement.value.on
    }
  }
}

resource "aws_iam_role_policy" "reconciler" {
  role   = aws_iam_role.reconciler.name
  policy = data.aws_iam_policy_document.reconciler.json
}

resource "aws_cloudwatch_log_group" "reconciler" {
  name              = "/aws/lambda/${var.name}-reconciler"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

data "archive_file" "reconciler" {
  type             = "zip"
  source_dir       = "${local.package}/dist/lambda/reconciler"
  output_path      = "${path.root}/.terraform/${var.name}-reconciler.zip"
  output_file_mode = "0644"
}

resource "aws_lambda_function" "reconciler" {
  function_name    = "${var.name}-reconciler"
  description      = "Serves the termination hook and watches the fleet"
  role             = aws_iam_role.reconciler.arn
  runtime          = "nodejs24.x"
  architectures    = [var.architecture]
  handler          = "index.handler"
  filename         = data.archive_file.reconciler.output_path
  source_code_hash = data.archive_file.reconciler.output_base64sha256
  timeout          = local.reconciler_timeout
  memory_size      = 1024
  tags             = var.tags

  environment {
    variables = local.reconciler_variables
  }

  depends_on = [aws_iam_role_policy.reconciler]
}

# A pass that failed or is late is not worth making: the next is a minute away.
resource "aws_lambda_function_event_invoke_config" "reconciler" {
  function_name                = aws_lambda_function.reconciler.function_name
  maximum_event_age_in_seconds = 60
  maximum_retry_attempts       = 0
}

resource "aws_cloudwatch_event_rule" "schedule" {
  name                = "${var.name}-schedule"
  schedule_expression = "rate(1 minute)"
  tags                = var.tags
}

resource "aws_cloudwatch_event_target" "schedule" {
  rule = aws_cloudwatch_event_rule.schedule.name
  arn  = aws_lambda_function.reconciler.arn
}

resource "aws_lambda_permission" "schedule" {
  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.reconciler.function_name
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.schedule.arn
}
