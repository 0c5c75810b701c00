variable "name" {
  description = "The name of the table and the function, and the start of the roles' names."
  type        = string

  validation {
    condition     = can(regex("^[\\w-]{3,50}$", var.name))
    error_message = "The name must be 3 to 50 letters, digits, dashes and underscores."
  }
}

variable "package" {
  description = "A built idlefence to deploy, such as node_modules/idlefence. By default, the one that this module is part of."
  type        = string
  default     = null

  validation {
    condition     = var.package == null ? true : fileexists("${var.package}/dist/lambda/termination-policy/index.mjs")
    error_message = "This folder has no built idlefence. Run `npm run build` there, or give node_modules/idlefence."
  }
}

variable "queue_arn" {
  description = "The queue that the workers take jobs from, or a list with the most urgent first. Without one, they are granted their records only."
  type        = any
  default     = null

  validation {
    condition     = alltrue([for arn in var.queue_arn[*] : can(regex("^arn:[\\w-]+:sqs:[\\w-]+:\\d{12}:[\\w-]{1,80}(\\.fifo)?$", arn))])
    error_message = "Give the ARN of a queue, and not its URL or its name."
  }

  validation {
    condition     = length(var.queue_arn[*]) <= 10 && try(length(distinct([for arn in var.queue_arn[*] : split(":", arn)[5]])) == length(var.queue_arn[*]), true)
    error_message = "Give 10 queues at most, each with a name of its own."
  }
}

variable "queue_kms_key_arn" {
  description = "The KMS key of your own that the queue is encrypted with, or a list of the queues' keys."
  type        = any
  default     = null
}

variable "service_linked_role_arn" {
  description = "The role that the group runs as. By default AWSServiceRoleForAutoScaling, which must exist."
  type        = string
  default     = null
}

variable "group_name" {
  description = "The group's name, as text: the group needs this module first, so it cannot be a reference."
  type        = string
}

variable "longest_job_hours" {
  description = "How long the hook waits for a silent instance that has a hold. An hour more raises FleetOverdue for any."
  type        = number
  default     = 12

  validation {
    condition     = var.longest_job_hours > 0 && var.longest_job_hours <= 48
    error_message = "Auto Scaling ends a hook after 48 hours, so the longest job must be over 0 and at most 48."
  }
}

variable "alarm_actions" {
  description = "The ARNs that each alarm notifies, such as an SNS topic's."
  type        = list(string)
  default     = []
}

variable "give_up_after" {
  description = "An instance with no job is replaced once its worker has been silent this long: 10m to 6d, or never."
  type        = string
  default     = "30m"
}

variable "worker_installed" {
  description = "Whether every instance runs the worker from boot. Only then is an instance with no record replaced too."
  type        = bool
  default     = false
}

variable "keep_retained" {
  description = "Whether a termination hook of your own is meant to retain instances. The reconciler then terminates none of them."
  type        = bool
  default     = false
}

variable "scaling" {
  description = "Sizes the fleet so that jobs wait this long on average, from 1s to 12h. Give the group no desired_capacity and no scaling policy."
  type        = object({ target_wait = string })
  default     = null
}

variable "replace_outdated" {
  description = "Replaces the instances whenever the launch template changes. {} turns it on. Give the group no instance_refresh."
  type        = object({ surge = optional(string, "25%"), ignore_handler_rules = optional(bool, false) })
  default     = null

  validation {
    condition     = var.replace_outdated == null || can(regex("^([1-9]\\d{0,5}|([1-9]\\d?|100)%)$", var.replace_outdated.surge))
    error_message = "The surge must be a count such as 3, or a percentage from 1% to 100%."
  }
}

variable "shadow" {
  description = "For a first roll-out: turns every safeguard off, and counts the jobs that terminations kill."
  type        = bool
  default     = false
}

variable "termination_policy" {
  description = "A group can have only one Lambda termination policy. false leaves that place free for another."
  type        = bool
  default     = true
}

variable "termination_hook" {
  description = "Whether the group has the lifecycle hook that lets jobs finish when the policy is not asked."
  type        = bool
  default     = true
}

variable "hook_timeout_seconds" {
  description = "How long an instance waits on the hook with no word from the reconciler."
  type        = number
  default     = 1800

  validation {
    condition     = var.hook_timeout_seconds >= 300 && var.hook_timeout_seconds <= 7200 && var.hook_timeout_seconds % 1 == 0
    error_message = "The timeout must be whole seconds, from 300 to 7200."
  }
}

variable "retain_on_abandon" {
  description = "Whether an instance whose hook times out keeps running. The reconciler terminates it once it is free."
  type        = bool
  default     = true
}

variable "central_protection" {
  description = "Protects every instance from scale-in until the reconciler has claimed it."
  type        = bool
  default     = false
}

variable "record_access" {
  description = "Which records a worker may touch: its own, or any-instance for task roles, assumed roles and access keys."
  type        = string
  default     = "own"

  validation {
    condition     = contains(["own", "any-instance"], var.record_access)
    error_message = "Give own or any-instance."
  }
}

variable "table" {
  description = "Another fence's table, or one from `idlefence create-table`. By default the module makes one."
  type        = object({ name = string, kms_key_arn = optional(string) })
  default     = null
}

variable "architecture" {
  description = "The architecture of the functions."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Give x86_64 or arm64."
  }
}

variable "log_retention_days" {
  description = "How long the functions' logs are kept."
  type        = number
  default     = 30
}

variable "alarm_topic_arn" {
  description = "An SNS topic that is notified when an alarm is raised, and when it is over."
  type        = string
  default     = null
}

variable "dashboard" {
  description = "Whether to add a CloudWatch dashboard of the fleet, the policy and the alarms."
  type        = bool
  default     = true
}

variable "tags" {
  description = "The tags of every resource that can have any."
  type        = map(string)
  default     = {}
}
