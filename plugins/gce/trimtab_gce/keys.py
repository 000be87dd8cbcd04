"""The labels and resource names that more than one module needs."""

from collections.abc import Mapping

PROVIDER = "gce"

ARCHITECTURE = "kubernetes.io/arch"
OPERATING_SYSTEM = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
REGION = "topology.kubernetes.io/region"
ZONE = "topology.kubernetes.io/zone"
DISK_ZONE = "topology.gke.io/zone"
ACCELERATOR = "cloud.google.com/gke-accelerator"
NODE_POOL = "cloud.google.com/gke-nodepool"
MAX_PODS = "cloud.google.com/gke-max-pods-per-node"
SPOT_LABELS = (
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
)

# Set to "true" where GPUs come through DRA, and so are no resource of the node.
DRA_GPUS = ("cloud.google.com/gke-nvidia-gpu-dra-driver", "cloud.google.com/gke-gpu-dra-driver")
DRA_DRIVER = "gpu.nvidia.com"
NO_DEVICE_PLUGIN = "gke-no-default-nvidia-gpu-device-plugin"
GPU_RESOURCE = "nvidia.com/gpu"
EPHEMERAL_STORAGE = "ephemeral-storage"


def marks_spot(labels: Mapping[str, str]) -> bool:
    return any(labels.get(key) == value for key, value in SPOT_LABELS)
