resource "aws_iam_role" "policy" {
  name = "${var.name}-policy"
  tags = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

data "aws_iam_policy_document" "policy" {
  statement {
    actions   = ["dynamodb:BatchGetItem", "dynamodb:PutItem"]
    resources = [local.table_arn]
  }

  statement {
    actions   = ["dynamodb:Query"]
    resources = ["${local.table_arn}/index/candidates"]
  }

  dynamic "statement" {
    for_each = local.table_keys
    content {
      actions   = ["kms:Decrypt"]
      resources = [statement.value]
    }
  }

  statement {
    actions   = ["logs:CreateLogStream", "logs:PutLogEvents"]
    resources = ["${aws_cloudwatch_log_group.policy.arn}:*"]
  }
}

resource "aws_iam_role_policy" "policy" {
  role   = aws_iam_role.policy.name
  policy = data.aws_iam_policy_document.policy.json
}

data "aws_iam_policy_document" "worker" {
  # By default an instance may touch its own record only. That needs an instance profile's credentials.
  statement {
    actions   = ["dynamodb:BatchGetItem", "dynamodb:PutItem"]
    resources = [local.table_arn]

    condition {
      test     = var.record_access == "own" ? "ForAllValues:StringEquals" : "ForAllValues:StringLike"
      variable = "dynamodb:LeadingKeys"
      values   = [var.record_access == "own" ? "&{ec2:SourceInstanceARN}" : "arn:${local.partition}:ec2:${local.account}:instance/*"]
    }

    # ForAllValues alone is also true of a request that names no key.
    condition {
      test     = "Null"
      variable = "dynamodb:LeadingKeys"
      values   = ["false"]
    }
  }

  # The markers of jobs that outlast their message. Any worker may have to read one, or take it over.
  statement {
    actions   = ["dynamodb:BatchGetItem", "dynamodb:PutItem"]
    resources = [local.table_arn]

    condition {
      test     = "ForAllValues:StringLike"
      variable = "dynamodb:LeadingKeys"
      values   = ["job:*"]
    }

    condition {
      test     = "Null"
      variable = "dynamodb:LeadingKeys"
      values   = ["false"]
    }
  }

  dynamic "statement" {
    for_each = local.table_keys
    content {
      actions   = ["kms:Decrypt"]
      resources = [statement.value]
    }
  }

  # A worker sends a message anew to save it a receive, or to continue a long job. In a FIFO queue that would break the order.
  dynamic "statement" {
    for_each = local.queues
    content {
      actions = concat(
        ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"],
        statement.value.fifo ? [] : ["sqs:SendMessage"],
      )
      resources = [statement.value.arn]
    }
  }

  dynamic "statement" {
    for_each = compact(var.queue_kms_key_arn[*])
    content {
      actions   = concat(["kms:Decrypt"], alltrue(local.queues[*].fifo) ? [] : ["kms:GenerateDataKey"])
      resources = [statement.value]
    }
  }
}

resource "aws_iam_policy" "worker" {
  name        = "${var.name}-worker"
  description = "What an idlefence worker needs"
  policy      = data.aws_iam_policy_document.worker.json
  tags        = var.tags
}
