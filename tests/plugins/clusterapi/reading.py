"""Groups as the plugin reads them from objects, with no API server."""

from collections import defaultdict

from tests.support.cluster_api.objects import Dialect
from trimtab_clusterapi import hooks

CAPI = Dialect()


def groups(*objects):
    by_kind = defaultdict(list)
    for obj in objects:
        by_kind[obj["kind"]].append(obj)
    return hooks.trimtab_groups_from_objects(by_kind)


def group(*objects):
    (only,) = groups(*objects)
    return only


def id_of(machine_name):
    return f"default/{machine_name}"


def merged(obj, changes):
    """A copy of an object with changes merged in at any depth."""
    if not (isinstance(obj, dict) and isinstance(changes, dict)):
        return changes
    return obj | {key: merged(obj.get(key), value) for key, value in changes.items()}


def running(owner, name, dialect=CAPI, **metadata):
    """A Machine with an instance and a node."""
    joined = {"spec": {"providerID": f"cloud:///zone/{name}"}, "status": {"nodeRef": {"name": f"node-{name}"}}}
    return merged(dialect.machine(owner, name, **metadata), joined)
