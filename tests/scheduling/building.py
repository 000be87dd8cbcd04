"""Model values for the scheduling tests. Each builder shows only what a case chooses."""

from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node
from trimtab.model.cluster.pods import Pod, PodShape, PodTerm
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.frozen import FrozenMap
from trimtab.scheduling.layout import Layout


def node(name, *, labels=None, allocatable=None, **fields):
    """Its zone is the first letter of its name, unless that is x."""
    zone = {} if name[0] == "x" else {ZONE: name[0]}
    size = {"cpu": 1000, "pods": 10, **(allocatable or {})}
    return Node(name=name, labels={HOSTNAME: name, **zone, **(labels or {})}, allocatable=size, **fields)


def pod(app="web", on=None, *, name=None, **fields):
    """Keywords are the fields of Pod and of PodShape."""
    shape = {key: fields.pop(key) for key in PodShape.__struct_fields__ if key in fields}
    shape = {key: FrozenMap(value) if isinstance(value, dict) else value for key, value in shape.items()}
    return Pod(name=name or f"{app}-{on}", node=on, shape=PodShape(labels=FrozenMap(app=app), **shape), **fields)


def app(name):
    return Selector.of({"app": name})


def near(name, key=ZONE, **fields):
    return PodTerm(key, app(name), **{"namespaces": ("default",), **fields})


def where(key, operator, *values):
    return NodeTerm((Requirement(key, operator, values),))


def layout_of(*objects):
    """Nodes a1, a2, b1 and x1, any of which an object of the same name replaces."""
    return Layout(cluster_of([*map(node, ("a1", "a2", "b1", "x1")), *objects]))


def fitting(layout, newcomer):
    """The names of the nodes that pass. Checks on the way that just the others have a reason."""
    fits = layout.fits(newcomer)
    for row in layout.rows.values():
        assert bool(layout.why_not(newcomer, row)) != fits[row] or not layout.present[row]
    return " ".join(name for name, row in layout.rows.items() if fits[row])
