AWSTemplateFormatVersion: "2010-09-09"
Description: What tidepack needs in AWS for one EKS cluster. Give each cluster a stack of its own. See docs/iam.md.

Parameters:
  ClusterName:
    Type: String
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]{0,44}"
    Description: The EKS cluster. At most 45 characters, as it becomes part of role names.
  Namespace:
    Type: String
    Default: tidepack
  ServiceAccount:
    Type: String
    Default: tidepack-launch
    Description: The launch workers' account. No other running part of tidepack calls AWS.
  UninstallServiceAccount:
    Type: String
    Default: tidepack-uninstall
    Description: The account of the chart's uninstall hook, which deletes the instance profiles that tidepack made.
  NodeRoleName:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9+=,.@_-]{0,64}"
    Description: Instead of tidepack-node-CLUSTER, which a cluster of the same name in another region may have taken.
  PodIdentity:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "true"
    Description: Make the controller's role for EKS Pod Identity. With IRSA, attach the policy to a role of your own.

Conditions:
  UsePodIdentity: !Equals [!Ref PodIdentity, "true"]
  UseDefaultRoleName: !Equals [!Ref NodeRoleName, ""]

Resources:
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !If [UseDefaultRoleName, !Sub "tidepack-node-${ClusterName}", !Ref NodeRoleName]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}
            Action: sts:AssumeRole
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly

  NodeAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: EC2_LINUX

  # This is the policy's one source. After a change, `make policy` writes the Terraform module's copy.
  ControllerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: LaunchFromWhatExists
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
          - Sid: UseAndRemoveOnlyOurOwn
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances, ec2:DeleteLaunchTemplate]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
            Condition:
              StringEquals: {aws:ResourceTag/tidepack.dev/cluster: !Ref ClusterName}
          - Sid: CreateOnlyWithOurTag
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:fleet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
            Condition:
              StringEquals: {aws:RequestTag/tidepack.dev/cluster: !Ref ClusterName}
          - Sid: CreateTemplatesOnlyWithOurTag
            Effect: Allow
            Action: ec2:CreateLaunchTemplate
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
            Condition:
              StringEquals: {aws:RequestTag/tidepack.dev/cluster: !Ref ClusterName}
          - Sid: TagAtCreation
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
            Condition:
              StringEquals:
                aws:RequestTag/tidepack.dev/cluster: !Ref ClusterName
                ec2:CreateAction: [CreateFleet, RunInstances, CreateLaunchTemplate]
          - Sid: NameOurInstances
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:ResourceTag/tidepack.dev/cluster: !Ref ClusterName}
              ForAllValues:StringEquals: {aws:TagKeys: [tidepack.dev/nodeclaim, Name]}
          - Sid: InspectAndTerminateOurInstances
            Effect: Allow
            Action: [ec2:GetConsoleOutput, ec2:TerminateInstances]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:ResourceTag/tidepack.dev/cluster: !Ref ClusterName}
          # No instance has this id. `tidepack doctor` makes a dry run on it while there is no instance of ours.
          - Sid: TryTerminating
            Effect: Allow
            Action: ec2:TerminateInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/i-00000000
          - Sid: Look
            Effect: Allow
            Action:
              - ec2:DescribeCapacityReservations
              - ec2:DescribeImages
              - ec2:DescribeInstances
              - ec2:DescribeInstanceStatus
              - ec2:DescribeInstanceTypeOfferings
              - ec2:DescribeInstanceTypes
              - ec2:DescribeLaunchTemplates
              - ec2:DescribePlacementGroups
              - ec2:DescribeSecurityGroups
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
            Resource: "*"
            Condition:
              StringEquals: {aws:RequestedRegion: !Ref "AWS::Region"}
          - Sid: Prices
            Effect: Allow
            Action: pricing:GetProducts
            Resource: "*"
          - Sid: Quotas
            Effect: Allow
            Action: servicequotas:GetServiceQuota
            Resource: !Sub arn:${AWS::Partition}:servicequotas:${AWS::Region}:${AWS::AccountId}:ec2/*
          - Sid: PublicImageIds
            Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
          - Sid: JoinDetails
            Effect: Allow
            Action: [eks:DescribeCluster, eks:ListAccessEntries]
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: ZonalShifts
            Effect: Allow
            Action: arc-zonal-shift:GetManagedResource
            Resource: "*"
            Condition:
              StringEquals:
                arc-zonal-shift:ResourceIdentifier: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Sid: Interruptions
            Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !GetAtt InterruptionQueue.Arn
          - Sid: CheckAccessEntries
            Effect: Allow
            Action: eks:DescribeAccessEntry
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:access-entry/${ClusterName}/*
          - Sid: PassTheNodeRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !GetAtt NodeRole.Arn
            Condition:
              StringEquals: {iam:PassedToService: !Sub "ec2.${AWS::URLSuffix}"}
          - Sid: FindRoles
            Effect: Allow
            Action: iam:GetRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*
          - Sid: ListInstanceProfiles
            Effect: Allow
            Action: iam:ListInstanceProfiles
            Resource: "*"
          # Release 0.1.0 also reads the profiles that classes name, and it runs during an upgrade.
          - Sid: FindInstanceProfiles
            Effect: Allow
            Action: iam:GetInstanceProfile
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*
          # The names end in 20 characters of a hash, so those of the cluster prod-eu do not pass for prod's.
          - Sid: ManageOurInstanceProfiles
            Effect: Allow
            Action:
              - iam:AddRoleToInstanceProfile
              - iam:CreateInstanceProfile
              - iam:DeleteInstanceProfile
              - iam:RemoveRoleFromInstanceProfile
              - iam:TagInstanceProfile
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/tidepack-${ClusterName}-????????????????????

  ControllerRole:
    Type: AWS::IAM::Role
    Condition: UsePodIdentity
    Properties:
      ManagedPolicyArns: [!Ref ControllerPolicy]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: pods.eks.amazonaws.com}
            Action: [sts:AssumeRole, sts:TagSession]

  ControllerIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: UsePodIdentity
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: !Ref ServiceAccount
      RoleArn: !GetAtt ControllerRole.Arn

  UninstallIdentity:
    Type: AWS::EKS::PodIdentityAssociation
    Condition: UsePodIdentity
    Properties:
      ClusterName: !Ref ClusterName
      Namespace: !Ref Namespace
      ServiceAccount: !Ref UninstallServiceAccount
      RoleArn: !GetAtt ControllerRole.Arn

  InterruptionQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub tidepack-${ClusterName}
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  InterruptionQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref InterruptionQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              ArnEquals: {aws:SourceArn: [!GetAtt InstanceEvents.Arn, !GetAtt HealthEvents.Arn]}
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt InterruptionQueue.Arn
            Condition:
              Bool: {aws:SecureTransport: false}

  InstanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets: [{Id: tidepack, Arn: !GetAtt InterruptionQueue.Arn}]

  HealthEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
      Targets: [{Id: tidepack, Arn: !GetAtt InterruptionQueue.Arn}]

Outputs:
  NodeRoleName:
    Description: For `role` in an EC2NodeClass.
    Value: !Ref NodeRole
  InterruptionQueueName:
    Description: For the chart's `settings.interruptionQueue`.
    Value: !GetAtt InterruptionQueue.QueueName
  ControllerPolicyArn:
    Value: !Ref ControllerPolicy
