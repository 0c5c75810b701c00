# The termination policy, behind an alias that Auto Scaling may call.

resource "aws_cloudwatch_log_group" "policy" {
  name              = "/aws/lambda/${var.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}

data "archive_file" "policy" {
  type             = "zip"
  source_dir       = coalesce(var.handler_dir, "${local.package}/dist/lambda/termination-policy")
  output_path      = "${path.root}/.terraform/${var.name}-policy.zip"
  output_file_mode = "0644"
}

resource "aws_lambda_function" "policy" {
  function_name    = var.name
  description      = var.handler_dir == null ? "Tells Auto Scaling which instances are idle" : "A termination policy of your own"
  role             = aws_iam_role.policy.arn
  runtime          = "nodejs24.x"
  architectures    = [var.architecture]
  handler          = "index.handler"
  filename         = data.archive_file.policy.output_path
  source_code_hash = data.archive_file.policy.output_base64sha256
  publish          = true
  timeout          = 5
  # CPU comes with memory, and a cold start counts against Auto Scaling's 2 s.
  memory_size = 1769
  tags        = var.tags

  environment {
    variables = merge({ IDLEFENCE_TABLE = local.table_name }, local.policy_variable)
  }

  depends_on = [aws_iam_role_policy.policy]
}

resource "aws_lambda_alias" "policy" {
  name             = "idlefence"
  function_name    = aws_lambda_function.policy.function_name
  function_version = aws_lambda_function.policy.version
}

resource "aws_lambda_provisioned_concurrency_config" "policy" {
  count                             = var.provisioned_concurrency > 0 ? 1 : 0
  function_name                     = aws_lambda_function.policy.function_name
  qualifier                         = aws_lambda_alias.policy.name
  provisioned_concurrent_executions = var.provisioned_concurrency
}

# Auto Scaling calls as its role, not as a service, and a grant on the bare function does not cover the alias.
resource "aws_lambda_permission" "auto_scaling" {
  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.policy.function_name
  qualifier     = aws_lambda_alias.policy.name
  principal     = coalesce(var.service_linked_role_arn, local.default_role)
}
