# Amazon Linux 2023 instances that download the worker at their first boot.

data "aws_region" "current" {}

data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

data "aws_ssm_parameter" "image" {
  name = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-arm64"
}

data "archive_file" "worker" {
  type             = "zip"
  source_dir       = "${module.fence.package}/dist/instance"
  output_path      = "${path.root}/.terraform/worker.zip"
  output_file_mode = "0644"
}

resource "aws_s3_bucket" "files" {
  bucket_prefix = "${var.name}-"
}

# The key never changes, so an apply that changes the worker takes nothing away from an instance that is booting.
resource "aws_s3_object" "worker" {
  bucket      = aws_s3_bucket.files.id
  key         = "worker.zip"
  source      = data.archive_file.worker.output_path
  source_hash = data.archive_file.worker.output_sha256
}

resource "aws_iam_role" "instance" {
  name = "${var.name}-instance"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "download" {
  role = aws_iam_role.instance.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "s3:GetObject", Resource = aws_s3_object.worker.arn }]
  })
}

resource "aws_iam_instance_profile" "instance" {
  name = aws_iam_role.instance.name
  role = aws_iam_role.instance.name
}

resource "aws_security_group" "instance" {
  name        = var.name
  description = "Lets nothing in"
  vpc_id      = data.aws_subnet.first.vpc_id
}

resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.instance.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}

resource "aws_launch_template" "worker" {
  name                   = var.name
  image_id               = data.aws_ssm_parameter.image.insecure_value
  instance_type          = "t4g.micro"
  vpc_security_group_ids = [aws_security_group.instance.id]

  iam_instance_profile {
    arn = aws_iam_instance_profile.instance.arn
  }

  metadata_options {
    http_endpoint = "enabled"
    http_tokens   = "required"
  }

  # The group's name comes from the variable, since the group needs this template first.
  # The last line makes a changed worker a new version of the template, which replace_outdated then rolls out.
  user_data = base64encode(format("%s# Worker %s\n", templatefile("${path.module}/user-data.sh.tftpl", {
    region     = data.aws_region.current.region
    worker_url = "s3://${aws_s3_object.worker.bucket}/${aws_s3_object.worker.key}"
    job        = filebase64("${module.fence.package}/examples/sleep-job/job.sh")
    group      = var.name
    table      = module.fence.table_name
    queue_url  = aws_sqs_queue.jobs.url
  }), data.archive_file.worker.output_sha256))
}
