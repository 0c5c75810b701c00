variable "subnet_ids" {
  description = "Subnets of one VPC, from which instances can reach S3, SQS and DynamoDB."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) > 0
    error_message = "Give at least one subnet."
  }
}

variable "name" {
  description = "The name of the group, and the start of the other names."
  type        = string
  default     = "idlefence-example"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{2,29}$", var.name))
    error_message = "The name must be 3 to 30 lower-case letters, digits and dashes, and start with a letter."
  }
}

variable "attached" {
  description = "Whether the group names the policy. On a running fleet, false until every instance has a worker."
  type        = bool
  default     = true
}

variable "max_size" {
  description = "The most instances. Each runs one job at a time."
  type        = number
  default     = 2

  validation {
    condition     = var.max_size >= 1 && var.max_size % 1 == 0
    error_message = "The size must be a whole number of 1 or more."
  }
}

variable "target_wait" {
  description = "How long a job may wait for a free instance, on average."
  type        = string
  default     = "5m"
}

variable "give_up_after" {
  description = "An instance with no job is replaced once its worker has been silent this long: 10m to 6d, or never."
  type        = string
  default     = "30m"
}

variable "alarm_actions" {
  description = "The ARNs that each alarm notifies, such as an SNS topic's."
  type        = list(string)
  default     = []
}

variable "package" {
  description = "A built idlefence to deploy, such as node_modules/idlefence. By default, the one that this example is part of."
  type        = string
  default     = null
}
