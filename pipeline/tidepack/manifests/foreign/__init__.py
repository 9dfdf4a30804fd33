"""Other autoscalers' manifests: Karpenter's, EKS Auto Mode's and eksctl's."""
