apiVersion: v2
name: trimtab
description: A Kubernetes autoscaler that pays less for the node groups you have, and explains itself first
type: application
version: 0.1.0
appVersion: 0.1.0
