"""Instances that come for places that were given up, where the cloud could not safely take those places back."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from trimtab.model.plan import Cleanup
from trimtab.planning.board import Board
from trimtab.planning.zone_levels import zone_sizes


def turn_away_late_arrivals(board: Board, expecting: Collection[int]) -> None:
    """Those that no pod waits for are removed before they join. `expecting` are the rows that pods do wait for."""
    unregistered = (row for row in board.arriving if board.layout.nodes[row].name not in board.cluster.nodes)
    idle = Counter(board.arriving[row].name for row in unregistered if row not in expecting)
    for name, count in idle.items():
        state = board.fleet.groups[name]
        waiting, sizes, chosen = list(state.late_arrivals), zone_sizes(state.group.listed), list[str]()
        # A pod that is planned for a place with no instance yet is better off with one that has come.
        while waiting and len(chosen) < count - state.awaited.count(""):
            instance = max(waiting, key=lambda each: sizes[each.zone])
            if instance.zone in sizes:
                if sizes[instance.zone] < max(sizes.values()):
                    break
                sizes[instance.zone] -= 1
            waiting.remove(instance)
            chosen.append(instance.id)
        if chosen:
            cleanup = state.cleanup or Cleanup(group=name, backoff_message="")
            state.cleanup = replace(cleanup, instances=(*cleanup.instances, *chosen))
