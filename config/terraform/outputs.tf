output "node_role_name" {
  description = "For `role` in an EC2NodeClass."
  value       = aws_iam_role.node.name
}

output "interruption_queue_name" {
  description = "For the chart's `settings.interruptionQueue`."
  value       = aws_sqs_queue.interruptions.name
}

output "controller_policy_arn" {
  description = "For a role of your own, with IRSA."
  value       = aws_iam_policy.controller.arn
}
