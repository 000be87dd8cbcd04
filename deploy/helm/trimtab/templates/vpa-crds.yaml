{{- /* They are templates, and not in crds/, so that they are installed only on request. An uninstall keeps them. */}}
{{- define "trimtab.vpaDefinition" -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ . }}.autoscaling.k8s.io
  annotations:
    # The API server asks this of every group under k8s.io. It is where VPA's API was approved.
    api-approved.kubernetes.io: https://github.com/kubernetes/kubernetes/pull/63797
    helm.sh/resource-policy: keep
{{- end }}

{{- define "trimtab.quantities" -}}
{type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
{{- end }}

{{- if .Values.rightsizing.vpaCRDs }}
{{- $quantities := include "trimtab.quantities" . }}
{{- $resources := "{type: array, items: {type: string}}" }}
{{- $anything := "{type: object, x-kubernetes-preserve-unknown-fields: true}" }}
{{ include "trimtab.vpaDefinition" "verticalpodautoscalers" }}
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names: {kind: VerticalPodAutoscaler, plural: verticalpodautoscalers, shortNames: [vpa]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Mode, type: string, jsonPath: .spec.updatePolicy.updateMode}
    - {name: CPU, type: string, jsonPath: ".status.recommendation.containerRecommendations[0].target.cpu"}
    - {name: Mem, type: string, jsonPath: ".status.recommendation.containerRecommendations[0].target.memory"}
    - {name: Provided, type: string, jsonPath: ".status.conditions[?(@.type=='RecommendationProvided')].status"}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: Sizes the CPU and memory requests of one workload's pods from their usage.
        required: [spec]
        properties:
          spec:
            type: object
            required: [targetRef]
            properties:
              targetRef:
                type: object
                description: The workload. Name the topmost controller, such as a Deployment and not its ReplicaSet.
                required: [kind, name]
                properties: {apiVersion: {type: string}, kind: {type: string}, name: {type: string}}
              updatePolicy:
                type: object
                properties:
                  updateMode:
                    type: string
                    description: Off only advises, Initial sizes only new pods, and InPlace never evicts.
                    enum: ["Off", Initial, Recreate, Auto, InPlaceOrRecreate, InPlace]
                  minReplicas: {type: integer, format: int32, description: With fewer pods none is changed.}
                  evictAfterOOMSeconds: {type: integer, format: int32, description: trimtab does not read it.}
                  evictionRequirements:
                    type: array
                    description: A running pod is changed only if all of these hold.
                    items:
                      type: object
                      required: [resources, changeRequirement]
                      properties:
                        resources: {{ $resources }}
                        changeRequirement: {type: string, enum: [TargetHigherThanRequests, TargetLowerThanRequests]}
              resourcePolicy:
                type: object
                properties:
                  containerPolicies:
                    type: array
                    items:
                      type: object
                      properties:
                        containerName: {type: string, description: "A container, or * for those that no entry names."}
                        mode: {type: string, enum: [Auto, "Off"]}
                        minAllowed: {{ $quantities }}
                        maxAllowed: {{ $quantities }}
                        controlledResources: {{ $resources }}
                        controlledValues: {type: string, enum: [RequestsAndLimits, RequestsOnly]}
                        startupBoost: {{ $anything }}
                        # So that objects written for VPA are accepted. trimtab does not read these.
                        oomBumpUpRatio: {x-kubernetes-int-or-string: true}
                        oomMinBumpUp: {x-kubernetes-int-or-string: true}
                        memoryAggregationIntervalSeconds: {type: integer}
                        memoryAggregationIntervalCount: {type: integer}
              recommenders:
                type: array
                description: At most one. With none, the recommender called default advises.
                items: {type: object, required: [name], properties: {name: {type: string}}}
              startupBoost: {{ $anything }}
          status: {{ $anything }}
---
{{ include "trimtab.vpaDefinition" "verticalpodautoscalercheckpoints" }}
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names: {kind: VerticalPodAutoscalerCheckpoint, plural: verticalpodautoscalercheckpoints, shortNames: [vpacheckpoint]}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: One container's usage history, which a recommender saves and reads back.
        properties:
          spec:
            type: object
            properties: {vpaObjectName: {type: string}, containerName: {type: string}}
          status: {{ $anything }}
{{- end }}
