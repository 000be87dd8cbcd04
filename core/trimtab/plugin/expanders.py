"""The built-in expanders, registered through the same hook as anyone's."""

from collections.abc import Sequence

from trimtab.model.expanders import Expander
from trimtab.plugin.hookspecs import hookimpl


@hookimpl
def trimtab_expanders() -> Sequence[Expander]:
    # Imported here so that commands which decide nothing start without the planner.
    from trimtab.planning.expanders import BUILT_IN

    return BUILT_IN
