"""Reads the timeline file of `trimtab simulate`."""

from trimtab.config.fields import Field
from trimtab.config.file import API_VERSION
from trimtab.config.flag import DURATION, duration, integer, number
from trimtab.config.policies import parse_node_count, read_globs
from trimtab.inputs.files.objects import read_objects
from trimtab.model.errors import InputError
from trimtab.model.times import format_duration
from trimtab.simulation.timeline import Change, Loss, Scaling, SellOut, Timeline

LONGEST = 31 * 24 * 3600
# As many pods as Kubernetes supports in one cluster.
MOST_REPLICAS = 150_000
MOST_SCALE = 1000
_USUAL_WARNING = 120
_HEADER = f"`apiVersion: {API_VERSION}` and `kind: Timeline`"


def read_timeline(path: str) -> Timeline:
    """Raises InputError."""
    found = [obj for obj in read_objects([path], if_no_kind=f"Begin it with {_HEADER}.") if obj.kind == "Timeline"]
    if len(found) != 1:
        raise InputError(f"{path}: holds {len(found)} Timeline documents. Write one, beginning with {_HEADER}.")
    root = Field(found[0].json(), found[0].source)
    if found[0].api_version != API_VERSION:
        raise root.error(f"apiVersion: {found[0].api_version!r} is not one that this release reads. Use {API_VERSION}")
    fields = root.fields("apiVersion", "kind", "metadata", "duration", "nodeStartup", "changes")
    if "duration" not in fields:
        raise root.error("needs a length, such as `duration: 24h`")
    length = fields["duration"].parsed(duration(1).parse)
    if length > LONGEST:
        raise fields["duration"].error(f"is too long; the most is {format_duration(LONGEST)}")
    return Timeline(
        duration=length,
        changes=tuple(_change(item, length) for item in fields["changes"].items()) if "changes" in fields else (),
        node_startup=_seconds(fields, "nodeStartup", Timeline.node_startup),
    )


def _change(field: Field, length: float) -> Change:
    fields = field.fields(
        "at", "workloads", "replicas", "scale", "over", "groups", "soldOutFor", "reclaim", "warning", "fail"
    )
    given = fields.keys() - {"at"}
    if "at" not in fields:
        raise field.error("needs its time from the start, such as `at: 1h30m`")
    if (at := fields["at"].parsed(DURATION.parse)) >= length:
        raise fields["at"].error(f"is not before the end, at {format_duration(length)}. Lower it, or raise duration")
    if given == {"groups", "soldOutFor"}:
        groups, seconds = fields["groups"], _seconds(fields, "soldOutFor", 0)
        return SellOut(at=at, groups=read_globs(groups), seconds=seconds, place=groups.place)
    if given == {"groups", "fail"} or given - {"warning"} == {"groups", "reclaim"}:
        groups, nodes = fields["groups"], (fields.get("fail") or fields["reclaim"]).parsed(parse_node_count)
        warning = _seconds(fields, "warning", _USUAL_WARNING) if "reclaim" in given else None
        return Loss(at=at, groups=read_globs(groups), nodes=nodes, warning=warning, place=groups.place)
    if given - {"over"} not in ({"workloads", "replicas"}, {"workloads", "scale"}):
        raise field.error(
            "needs `workloads` with one of `replicas` and `scale`, "
            "or else `groups` with `soldOutFor`, `reclaim` or `fail`"
        )
    return Scaling(
        at=at,
        workloads=read_globs(fields["workloads"]),
        replicas=fields["replicas"].parsed(integer(0, MOST_REPLICAS).parse) if "replicas" in fields else None,
        factor=fields["scale"].parsed(number(0, MOST_SCALE).parse) if "scale" in fields else 1,
        over=_seconds(fields, "over", 0),
        place=fields["workloads"].place,
    )


def _seconds(fields: dict[str, Field], name: str, default: float) -> float:
    return fields[name].parsed(DURATION.parse) if name in fields else default
