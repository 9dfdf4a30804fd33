variable "cluster_name" {
  description = "The EKS cluster, in the provider's region."
  type        = string

  validation {
    condition     = can(regex("^[0-9A-Za-z][A-Za-z0-9_-]{0,44}$", var.cluster_name))
    error_message = "The name takes at most 45 letters, digits, '-' and '_', as it becomes part of role names."
  }
}

variable "namespace" {
  description = "The namespace that the chart is installed in."
  type        = string
  default     = "tidepack"
}

variable "service_account" {
  description = "The launch workers' account. No other running part of tidepack calls AWS."
  type        = string
  default     = "tidepack-launch"
}

variable "uninstall_service_account" {
  description = "The account of the chart's uninstall hook, which deletes the instance profiles that tidepack made."
  type        = string
  default     = "tidepack-uninstall"
}

variable "node_role_name" {
  description = "Instead of tidepack-node-CLUSTER, which a cluster of the same name in another region may have taken."
  type        = string
  default     = ""
}

variable "pod_identity" {
  description = "Make the controller's role for EKS Pod Identity. With IRSA, attach the policy to a role of your own."
  type        = bool
  default     = true
}

variable "tags" {
  description = "Tags for all that the module makes."
  type        = map(string)
  default     = {}
}
