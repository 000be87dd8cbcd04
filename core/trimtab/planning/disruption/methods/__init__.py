"""The disruption methods. To add one, write a file like drift.py and list its `Method` here."""

from trimtab.planning.disruption.methods import drift, expiry, interruption, made_groups, repair, unneeded

# The first that speaks of a node has it.
METHODS = (
    repair.REPAIR,
    interruption.EARLY_WARNING,
    expiry.EXPIRY,
    drift.DRIFT,
    made_groups.OUTDATED,
    # These four speak of every node that is left, so a new method goes above them.
    unneeded.UNREADINESS,
    unneeded.EMPTINESS,
    unneeded.CONSOLIDATION,
    unneeded.SCALE_DOWN,
)
