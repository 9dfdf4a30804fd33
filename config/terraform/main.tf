# What tidepack needs in AWS for one EKS cluster: the same as ../cloudformation.yaml makes. See docs/iam.md.

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {}

locals {
  node_policies    = ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"]
  service_accounts = { launch = var.service_account, uninstall = var.uninstall_service_account }

  events = {
    instance = {
      source = ["aws.ec2"]
      detail-type = [
        "EC2 Spot Instance Interruption Warning",
        "EC2 Instance Rebalance Recommendation",
        "EC2 Instance State-change Notification",
        "EC2 Capacity Reservation Instance Interruption Warning",
      ]
    }
    health = {
      source      = ["aws.health"]
      detail-type = ["AWS Health Event"]
    }
  }
}

resource "aws_iam_role" "node" {
  name = coalesce(var.node_role_name, "tidepack-node-${var.cluster_name}")
  tags = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "ec2.${data.aws_partition.current.dns_suffix}" }
      Action    = "sts:AssumeRole"
    }]
  })
}

resource "aws_iam_role_policy_attachment" "node" {
  for_each = toset(local.node_policies)

  role       = aws_iam_role.node.name
  policy_arn = "arn:${data.aws_partition.current.partition}:iam::aws:policy/${each.key}"
}

resource "aws_eks_access_entry" "node" {
  cluster_name  = var.cluster_name
  principal_arn = aws_iam_role.node.arn
  type          = "EC2_LINUX"
  tags          = var.tags
}

resource "aws_iam_policy" "controller" {
  name_prefix = "tidepack-${var.cluster_name}-"
  tags        = var.tags

  # `make policy` writes that file from the CloudFormation template.
  policy = jsonencode(jsondecode(templatefile("${path.module}/controller-policy.json.tftpl", {
    partition     = data.aws_partition.current.partition
    dns_suffix    = data.aws_partition.current.dns_suffix
    region        = data.aws_region.current.region
    account       = data.aws_caller_identity.current.account_id
    cluster       = var.cluster_name
    node_role_arn = aws_iam_role.node.arn
    queue_arn     = aws_sqs_queue.interruptions.arn
  })))
}

resource "aws_iam_role" "controller" {
  count = var.pod_identity ? 1 : 0

  name_prefix = "tidepack-${substr(var.cluster_name, 0, 28)}-"
  tags        = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
    }]
  })
}

resource "aws_iam_role_policy_attachment" "controller" {
  count = var.pod_identity ? 1 : 0

  role       = aws_iam_role.controller[0].name
  policy_arn = aws_iam_policy.controller.arn
}

resource "aws_eks_pod_identity_association" "controller" {
  for_each = var.pod_identity ? local.service_accounts : {}

  cluster_name    = var.cluster_name
  namespace       = var.namespace
  service_account = each.value
  role_arn        = aws_iam_role.controller[0].arn
  tags            = var.tags
}

resource "aws_sqs_queue" "interruptions" {
  name                      = "tidepack-${var.cluster_name}"
  message_retention_seconds = 300
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

resource "aws_sqs_queue_policy" "interruptions" {
  queue_url = aws_sqs_queue.interruptions.url

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Allow"
        Principal = { Service = "events.amazonaws.com" }
        Action    = "sqs:SendMessage"
        Resource  = aws_sqs_queue.interruptions.arn
        Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.interruptions : rule.arn] } }
      },
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "sqs:*"
        Resource  = aws_sqs_queue.interruptions.arn
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
    ]
  })
}

resource "aws_cloudwatch_event_rule" "interruptions" {
  for_each = local.events

  name_prefix   = "tidepack-${each.key}-"
  description   = "For tidepack in the EKS cluster ${var.cluster_name}"
  event_pattern = jsonencode(each.value)
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "interruptions" {
  for_each = local.events

  rule      = aws_cloudwatch_event_rule.interruptions[each.key].name
  target_id = "tidepack"
  arn       = aws_sqs_queue.interruptions.arn
}
