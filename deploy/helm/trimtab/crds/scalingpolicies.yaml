# The schema checks types only. trimtab checks the rest and explains it in the policy's status, in the same words
# as `trimtab hpa`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scalingpolicies.trimtab.dev
spec:
  group: trimtab.dev
  scope: Namespaced
  names:
    kind: ScalingPolicy
    listKind: ScalingPolicyList
    plural: scalingpolicies
    singular: scalingpolicy
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Target, type: string, jsonPath: .spec.targetRef.name}
    - {name: Min, type: integer, jsonPath: .spec.minReplicas}
    - {name: Max, type: integer, jsonPath: .spec.maxReplicas}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: trimtab keeps a HorizontalPodAutoscaler of the same name for each ScalingPolicy.
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            # Pruning a misspelt target would leave a policy that quietly scales on CPU.
            x-kubernetes-preserve-unknown-fields: true
            properties:
              targetRef:
                description: The workload to scale. Required.
                type: object
                properties:
                  apiVersion: {type: string}
                  kind: {type: string}
                  name: {type: string}
              minReplicas:
                description: The fewest replicas. 1 by default.
                type: integer
              maxReplicas:
                description: The most replicas. Required.
                type: integer
              targetCPUUtilization:
                description: Average CPU use to aim for, as a percentage of requests. 90 if no metric at all is set.
                type: integer
              targetMemoryUtilization:
                description: Average memory use to aim for, as a percentage of requests.
                type: integer
              metrics:
                description: Further metrics, as in an autoscaling/v2 HorizontalPodAutoscaler.
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              behavior:
                description: As in an autoscaling/v2 HorizontalPodAutoscaler.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration: {type: integer}
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer}
                    lastTransitionTime: {type: string, format: date-time}
