AWSTemplateFormatVersion: "2010-09-09"
Description: A queue of EC2's notices for one trimtab, and the rights to read it.

Parameters:
  QueueName:
    Type: String
    Description: The value for --aws-interruption-queue. Each cluster needs a queue of its own.
    AllowedPattern: "[A-Za-z0-9_-]{1,80}"
  RoleName:
    Type: String
    Description: The name of the IAM role that trimtab runs as.
    MinLength: 1

Resources:
  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      QueueName: !Ref QueueName
      # A spot warning is worthless after two minutes, and polling finds maintenance again.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  Ec2Events:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets:
        - {Id: trimtab, Arn: !GetAtt Queue.Arn}

  StateChanges:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets:
        - {Id: trimtab, Arn: !GetAtt Queue.Arn}

  ScheduledChanges:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - {Id: trimtab, Arn: !GetAtt Queue.Arn}

  LifecycleActions:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action]
      Targets:
        - {Id: trimtab, Arn: !GetAtt Queue.Arn}

  # A message can have a node drained, so only these rules may send one.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt Ec2Events.Arn
                  - !GetAtt StateChanges.Arn
                  - !GetAtt ScheduledChanges.Arn
                  - !GetAtt LifecycleActions.Arn
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Rights:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref RoleName]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ReceiveMessage, sqs:DeleteMessage]
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [ec2:DescribeSpotInstanceRequests, ec2:DescribeInstanceStatus]
            Resource: "*"
          - Effect: Allow
            Action: autoscaling:CompleteLifecycleAction
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*
            Condition:
              StringLike: {aws:ResourceTag/k8s.io/cluster-autoscaler/enabled: "*"}

Outputs:
  Flag:
    Description: Add this to trimtab's arguments.
    Value: !Sub --aws-interruption-queue=${Queue.QueueName}
