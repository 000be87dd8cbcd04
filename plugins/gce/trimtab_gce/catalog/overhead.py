"""What the operating system keeps of a VM's memory and disks, in bytes.

The figures are the Kubernetes Cluster Autoscaler project's measurements of GKE's images.
"""

import math
from enum import Enum

KIB, MIB, GIB = 2**10, 2**20, 2**30
DEFAULT_MEMORY_EVICTION = 100 * MIB
_LOCAL_SSD = 375 * GIB


class Image(Enum):
    COS = "cos"
    UBUNTU = "ubuntu"
    WINDOWS = "windows"


# KiB lost to the file system, by the largest number of disks that the figure holds for.
_LOCAL_SSD_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 16, math.inf)
_LOCAL_SSD_LOSS = {
    Image.COS: (7289472, 13725224, 20031312, 26332924, 32634536, 38946604, 45254008, 51556096, 52837800, 78686620),
    Image.UBUNTU: (7219840, 13651496, 19953488, 26255100, 32556712, 38860588, 45163896, 51465984, 52747688, 78601704),
}


def memory_overhead(memory: int, image: Image, architecture: str) -> int:
    if image is Image.WINDOWS:
        return 0
    page_tables_and_kernel = memory // 64 + 16 * MIB
    bounce_buffers = 64 * MIB if memory > 3 * GIB else 0
    small_machine = 8 * MIB if memory <= 8 * GIB else 0
    margin = min(int(0.00175 * memory), 248 * MIB)
    kept = page_tables_and_kernel + bounce_buffers + small_machine + margin
    if image is Image.UBUNTU:
        return kept + 4 * MIB
    return int(kept * 0.9971) if architecture == "arm64" else kept


def boot_disk_capacity(size: int, image: Image, architecture: str) -> int:
    margin = min(100 * MIB, math.ceil(0.001 * size))
    match image:
        case Image.COS:
            lost = math.ceil(0.015635 * size) + math.ceil(4.148 * GIB) + margin
            lost += 64 * MIB if architecture == "arm64" else 0
        case Image.UBUNTU:
            lost = math.ceil(0.03083 * size) + math.ceil(0.171 * GIB) + margin
        case Image.WINDOWS:
            lost = math.ceil(0.1233 * GIB)
    return max(size - lost, 0)


def local_ssd_capacity(count: int, image: Image) -> int:
    losses = _LOCAL_SSD_LOSS.get(image, _LOCAL_SSD_LOSS[Image.COS])
    lost = next(loss for most, loss in zip(_LOCAL_SSD_COUNTS, losses, strict=True) if count <= most)
    return count * _LOCAL_SSD - lost * KIB
