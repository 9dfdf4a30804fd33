# `tofu test` or `terraform test` runs this. The provider is a mock, so it needs no account and calls nothing.

mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "123456789012" }
  }
  mock_data "aws_partition" {
    defaults = { partition = "aws", dns_suffix = "amazonaws.com" }
  }
  mock_data "aws_region" {
    defaults = { region = "us-east-1" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::123456789012:role/mock" }
  }
  mock_resource "aws_iam_policy" {
    defaults = { arn = "arn:aws:iam::123456789012:policy/mock" }
  }
  mock_resource "aws_sqs_queue" {
    defaults = { arn = "arn:aws:sqs:us-east-1:123456789012:mock" }
  }
}

variables {
  cluster_name = "a-cluster-with-the-longest-name-that-it-takes"
}

run "pod_identity" {
  assert {
    condition     = strcontains(aws_iam_policy.controller.policy, "arn:aws:eks:us-east-1:123456789012:cluster/${var.cluster_name}")
    error_message = "The policy does not name the cluster."
  }
  assert {
    condition     = output.node_role_name == "tidepack-node-${var.cluster_name}" && length(aws_eks_pod_identity_association.controller) == 2
    error_message = "The role or its associations differ from what the install guide expects."
  }
}

run "irsa" {
  command = plan

  variables {
    pod_identity = false
  }

  assert {
    condition     = length(aws_iam_role.controller) + length(aws_eks_pod_identity_association.controller) == 0
    error_message = "With IRSA the module makes no controller role."
  }
}
