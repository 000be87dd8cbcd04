"""The labels and tags that mean something on AWS."""

PROVIDER = "aws"

TEMPLATE_TAGS = "k8s.io/cluster-autoscaler/node-template/"
LABEL_TAGS = f"{TEMPLATE_TAGS}label/"
TAINT_TAGS = f"{TEMPLATE_TAGS}taint/"
RESOURCE_TAGS = f"{TEMPLATE_TAGS}resources/"
OPTION_TAGS = f"{TEMPLATE_TAGS}autoscaling-options/"
# The mark on a made group: its source, cluster, type and zone, the installation that has it, and what it last copied.
MADE_FROM = "trimtab.dev/made-from"
MADE_FOR = "trimtab.dev/made-for"
MADE_AS = "trimtab.dev/made-as"
MADE_BY = "trimtab.dev/made-by"
MADE_REVISION = "trimtab.dev/made-revision"
EKS_CLUSTER_TAG = "eks:cluster-name"
EKS_NODEGROUP_TAG = "eks:nodegroup-name"

ARCHITECTURE = "kubernetes.io/arch"
OPERATING_SYSTEM = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
EBS_ZONE = "topology.ebs.csi.aws.com/zone"
GPU_LABEL = "k8s.amazonaws.com/accelerator"
EKS_NODEGROUP = "eks.amazonaws.com/nodegroup"
EKS_CAPACITY_TYPE = "eks.amazonaws.com/capacityType"
EKSCTL_NODEGROUP = "alpha.eksctl.io/nodegroup-name"
EKSCTL_INSTANCE = "alpha.eksctl.io/instance-id"

# Set by EKS, Karpenter, kOps and eksctl's examples, and by conventions for self-managed nodes.
SPOT_LABELS = (
    (EKS_CAPACITY_TYPE, "spot"),
    ("karpenter.sh/capacity-type", "spot"),
    ("node-role.kubernetes.io/spot-worker", "true"),
    ("node-role.kubernetes.io/spot-worker", ""),
    ("node-lifecycle", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("lifecycle", "spot"),
    ("lifecycle", "ec2spot"),
)

BALANCING_IGNORED_LABELS = (
    EBS_ZONE,
    EKS_NODEGROUP,
    EKSCTL_INSTANCE,
    EKSCTL_NODEGROUP,
    "k8s.amazonaws.com/eniConfig",
    "lifecycle",
    "topology.k8s.aws/zone-id",
    # eksctl gives each managed group a launch template of its own.
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
)
TRANSIENT_TAINTS = ("NodeWithImpairedVolumes", "ebs.csi.aws.com/agent-not-ready", "efs.csi.aws.com/agent-not-ready")
