image:
  # No image is published. Build deploy/Containerfile, and name yours here.
  repository: trimtab
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# aws, gce, clusterapi, or a provider that your image adds.
cloudProvider: clusterapi

# Write nothing and take no lease: one replica, with a role that can only read.
dryRun: false

# Nominate pending pods to the nodes that were bought for them.
steer: true

# Grant the right to delete pods, for those that a PodDisruptionBudget still holds when an interrupted node's time is up.
# Without it they run until the machine stops.
deleteInterruptedPods: true

# Where the Lease and the status and priority ConfigMaps are. With Cluster Autoscaler's --namespace and Lease, the
# two take turns. With others, trimtab stands by while that one scales the same groups.
stateNamespace: kube-system
leaseName: cluster-autoscaler
statusConfigMapName: cluster-autoscaler-status

# Further flags, without dashes in front. A list repeats its flag. A change restarts the pods.
flags: {}
#  node-group-auto-discovery: ["clusterapi:clusterName=prod"]
#  consolidate: true

# The config file: disruption, provisioning, discounts and flags. A change is picked up with no restart.
config: {}
#  disruption:
#  - groups: ["*"]
#    consolidationPolicy: WhenEmptyOrUnderutilized
#    budgets: [{nodes: "10%"}]

clusterAPI:
  # False if the Machines are in another cluster, whose kubeconfig you mount and give to --cloud-config.
  inThisCluster: true
  group: cluster.x-k8s.io
  # Where the machine templates are, which give the size of a group that is at zero.
  infrastructureGroups: [infrastructure.cluster.x-k8s.io]
  # Keep the rights to delete made groups after provisioning is turned off, until they are gone.
  madeGroups: false

# Each adds its flag, and the rights that it needs.
rightsizing:
  vpaRecommender: false
  vpaUpdater: false
  scalingPolicies: false
  # The webhook that sizes new pods. Uninstall VPA's first.
  vpaAdmission: false
  # Installs VPA's two CRDs, for a cluster that has never had them. An uninstall keeps them.
  vpaCRDs: false

admission:
  # A Secret of cert-manager's or VPA's, in this namespace. With none, trimtab makes and rotates its own certificates.
  secretName: ""
  # The Service that the Secret's certificate names. Empty is the release's full name, with -webhook.
  serviceName: ""
  # On the MutatingWebhookConfiguration.
  annotations: {}
  # Empty is every namespace.
  namespaceSelector: {}

rbac:
  create: true

serviceAccount:
  create: true
  # Empty is the release's full name.
  name: ""
  # For the cloud's workload identity.
  annotations: {}

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}

replicas: 2
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 200m, memory: 400Mi}
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# Empty prefers different nodes for the replicas.
affinity: {}
