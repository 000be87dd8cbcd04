"""What was learned of groups' nodes, as it is kept on the Lease. Labels are bulky and repeat, so it is compressed."""

import base64
import zlib
from collections.abc import Mapping

import msgspec
import structlog
from msgspec.structs import replace

from trimtab.model.snapshot import LearnedNode
from trimtab.model.stored import salvage

log = structlog.get_logger()

NODES = "trimtab.dev/learned-nodes"

# What the state leaves of the 256 KiB that an object's annotations may take, less a little for other people's.
_MOST_BYTES = 50_000
_MOST_UNPACKED_BYTES = 8_000_000


class _StoredNodes(msgspec.Struct, kw_only=True):
    """Stored as JSON, so renaming a field here or in the values below breaks what users have stored."""

    version: int = 1
    groups: dict[str, LearnedNode] = {}


def read_nodes(annotations: Mapping[str, str]) -> dict[str, LearnedNode]:
    if NODES not in annotations:
        return {}
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(annotations[NODES]), _MOST_UNPACKED_BYTES).decode()
    except (ValueError, zlib.error):
        text = ""
    stored, lossy = salvage(text, _StoredNodes)
    if lossy:
        log.warning("Some of what was learned of nodes cannot be read, and is learned afresh", key=NODES)
    return stored.groups


def essentials(learned: Mapping[str, LearnedNode]) -> dict[str, object]:
    """Less what follows the coming and going of single nodes: times, and the values that one of them supplied."""
    return {
        name: (replace(node, seen=0, newest=0, labels={}, storage={}), set(node.labels), set(node.storage))
        for name, node in learned.items()
    }


def packed(learned: Mapping[str, LearnedNode]) -> str:
    """As many as fit, from the first on."""
    kept = list(learned.items())
    while True:
        text = msgspec.json.encode(_StoredNodes(groups=dict(kept)))
        encoded = base64.b64encode(zlib.compress(text)).decode()
        if len(encoded) <= _MOST_BYTES and len(text) <= _MOST_UNPACKED_BYTES:
            return encoded
        kept = kept[: len(kept) * 3 // 4]
