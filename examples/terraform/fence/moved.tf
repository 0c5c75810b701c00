# These resources became optional. A deployment that has them keeps them.

moved {
  from = aws_dynamodb_table.records
  to   = aws_dynamodb_table.records[0]
}

moved {
  from = aws_cloudwatch_event_rule.notices
  to   = aws_cloudwatch_event_rule.notices[0]
}

moved {
  from = aws_cloudwatch_event_target.notices
  to   = aws_cloudwatch_event_target.notices[0]
}

moved {
  from = aws_sqs_queue.notices
  to   = aws_sqs_queue.notices[0]
}

moved {
  from = aws_sqs_queue_policy.notices
  to   = aws_sqs_queue_policy.notices[0]
}

moved {
  from = aws_lambda_event_source_mapping.notices
  to   = aws_lambda_event_source_mapping.notices[0]
}

moved {
  from = aws_cloudwatch_metric_alarm.policy_failing
  to   = aws_cloudwatch_metric_alarm.policy_failing[0]
}

moved {
  from = aws_cloudwatch_metric_alarm.policy_slow
  to   = aws_cloudwatch_metric_alarm.policy_slow[0]
}
