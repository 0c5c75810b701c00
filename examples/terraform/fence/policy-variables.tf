# The termination policy's options. A wrong one would stop every scale-in, so each is checked before it is deployed.

variable "keep" {
  description = "Rules that keep an instance, each a name and its arguments, such as [[\"labelled\", \"warm-cache\"]]."
  type        = list(list(string))
  default     = null

  validation {
    condition = alltrue([
      for rule in coalesce(var.keep, []) :
      try(contains({ labelled = [2, 3], minimumIdleTime = [2], minimumAge = [2] }[rule[0]], length(rule)), false)
    ])
    error_message = "A rule is [\"labelled\", KEY], [\"labelled\", KEY, VALUE], [\"minimumIdleTime\", DURATION] or [\"minimumAge\", DURATION]."
  }

  validation {
    condition = alltrue([
      for rule in coalesce(var.keep, []) :
      can(regex("^[a-zA-Z\\d][\\w./-]{0,62}$", rule[1])) && !contains(["constructor", "prototype"], try(rule[1], "")) && try(length(rule[2]), 0) <= 128
      if try(rule[0], "") == "labelled"
    ])
    error_message = "A label's key starts with a letter or digit and has up to 63 letters, digits and . _ / -, and its value has up to 128 characters."
  }
}

variable "prefer" {
  description = "The order in which idle instances go, such as [[\"oldestInstance\"]]. By default, the longest idle first."
  type        = list(list(string))
  default     = null

  validation {
    condition = alltrue([
      for rule in coalesce(var.prefer, []) : contains(
        ["oldestInstance", "newestInstance", "closestToNextInstanceHour", "oldestLaunchTemplate", "defaultOrder", "longestIdle"],
        join(" ", rule),
      )
    ])
    error_message = "A rule is a list of one of oldestInstance, newestInstance, closestToNextInstanceHour, oldestLaunchTemplate, defaultOrder and longestIdle."
  }
}

variable "budgets" {
  description = "The most instances that may be cordoned or on their way out at once, by cause, such as { INSTANCE_REFRESH = 2 }."
  type        = map(number)
  default     = null

  validation {
    condition = alltrue([
      for cause, most in coalesce(var.budgets, {}) :
      contains(["SCALE_IN", "INSTANCE_REFRESH", "MAX_INSTANCE_LIFETIME", "REBALANCE"], cause) && can(regex("^\\d{1,9}$", most))
    ])
    error_message = "A budget is a whole number of 0 or more, for SCALE_IN, INSTANCE_REFRESH, MAX_INSTANCE_LIFETIME or REBALANCE."
  }
}

variable "cordons" {
  description = "Whether to cordon busy instances when too few are idle. By default it does."
  type        = bool
  default     = null
}

variable "strict_zones" {
  description = "Whether to wait for an instance in the zone and purchase option that was asked for. By default it takes another."
  type        = bool
  default     = null
}

variable "weights" {
  description = "The weighted_capacity of each instance type, in a group that has any, such as { \"m7i.xlarge\" = 4 }."
  type        = map(number)
  default     = null

  validation {
    condition     = alltrue([for weight in values(coalesce(var.weights, {})) : can(regex("^[1-9]\\d{0,8}$", weight))])
    error_message = "A weight is a whole number of 1 or more."
  }
}

variable "handler_dir" {
  description = "A folder whose index.mjs is your own bundled policy, written with createHandler. By default, the prebuilt one."
  type        = string
  default     = null

  validation {
    condition     = var.handler_dir == null ? true : length(fileset(var.handler_dir, "index.{mjs,cjs,js}")) > 0
    error_message = "This folder has no index.mjs. Bundle your policy into it first."
  }
}

variable "provisioned_concurrency" {
  description = "How many copies of the policy are kept warm."
  type        = number
  default     = 0

  validation {
    condition     = can(regex("^\\d+$", var.provisioned_concurrency))
    error_message = "Give a whole number of 0 or more."
  }
}
