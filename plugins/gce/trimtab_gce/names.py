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

GPU_RESOURCE = "nvidia.com/gpu"
EPHEMERAL_STORAGE = "ephemeral-storage"


def marks_spot(labels: Mapping[str, str]) -> bool:
    return "true" in (labels.get("cloud.google.com/gke-spot"), labels.get("cloud.google.com/gke-preemptible"))
