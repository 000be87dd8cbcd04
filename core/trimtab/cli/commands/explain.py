"""`trimtab explain`: why, for one pod, node, group, buffer, request or gang."""

from collections.abc import Collection
from difflib import get_close_matches

from trimtab.cli import deciding
from trimtab.config.flag import did_you_mean
from trimtab.config.options import Options
from trimtab.model.errors import InputError
from trimtab.model.wording import some_of
from trimtab.report.plan.batches import explain_batch, explain_buffer
from trimtab.report.plan.explanations import explain_group, explain_node, explain_pod

FLAGS = deciding.FLAGS

_KINDS = {"pod": "pod", "pods": "pod", "po": "pod", "node": "node", "nodes": "node", "no": "node"}
_KINDS |= {"group": "group", "groups": "group"}
_KINDS |= {"buffer": "buffer", "capacitybuffer": "buffer", "gang": "gang", "podgroup": "gang"}
_KINDS |= {"request": "request", "provisioningrequest": "request", "provreq": "request"}
_BATCHES = {"gang": "PodGroup ", "request": "ProvisioningRequest "}
_USAGE = "Name one pod/NAMESPACE/NAME, node/NAME or group/NAME, or a buffer, request or gang as you would a pod."
# Comparing spellings is slow, and a cluster has up to 150,000 names.
_MOST_COMPARED = 2000


def main(options: Options) -> int:
    kind, name = _subject(options.arguments)
    findings = deciding.findings_for(options)
    cluster, page = findings.snapshot.cluster, deciding.terminal_page()
    if kind == "pod":
        pods = {pod.key: pod for pod in cluster.pods()}
        explain_pod(findings, pods[_resolved(kind, name, pods)], page)
    elif kind == "node":
        explain_node(findings, _resolved(kind, name, {*cluster.nodes, *(n.name for n in findings.plan.add)}), page)
    elif kind == "buffer":
        key = _resolved(kind, name, findings.plan.buffers)
        explain_buffer(key, findings.plan.buffers[key], page)
    elif prefix := _BATCHES.get(kind):
        keys = [each.removeprefix(prefix) for each in findings.plan.batches if each.startswith(prefix)]
        called = prefix + _resolved(kind, name, keys)
        explain_batch(called, findings.plan.batches[called], page)
    else:
        explain_group(findings, _resolved(kind, name, findings.groups), page)
    print(page)
    return 0


def _subject(arguments: tuple[str, ...]) -> tuple[str, str]:
    """`node NAME` is taken too, as kubectl takes it."""
    kind, _, name = "/".join(arguments).partition("/")
    if not name or len(arguments) > 2:
        raise InputError(f"explain what? {_USAGE}")
    if kind.lower() not in _KINDS:
        raise InputError(f"cannot explain a {kind!r}.{did_you_mean(kind, _KINDS.values())} {_USAGE}")
    return _KINDS[kind.lower()], name


def _resolved(kind: str, name: str, known: Collection[str]) -> str:
    """The last parts of a name will do, as a pod's without its namespace, if only one name ends in them."""
    if name in known:
        return name
    endings = sorted(each for each in known if each.endswith(f"/{name}"))
    if len(endings) == 1:
        return endings[0]
    near = endings or sorted(each for each in known if name.lower() in each.lower()) or _spelt_alike(name, known)
    if not near:
        there = f"There are {len(known):,}, such as {some_of(sorted(known)[:2])}." if known else "There are none."
        raise InputError(f"no {kind} is named {name!r}. {there}")
    raise InputError(f"no {kind} is named {name!r}. Did you mean {' or '.join(f'{kind}/{each}' for each in near[:3])}?")


def _spelt_alike(name: str, known: Collection[str]) -> list[str]:
    name = name[:300]
    pieces = [name[start : start + 3] for start in range(0, len(name), 2)][:40]
    likely = sorted(known, key=lambda each: (-sum(map(each.__contains__, pieces)), each))[:_MOST_COMPARED]
    if "/" in name:
        return get_close_matches(name, likely, cutoff=0.7)
    by_last_part = {each.rpartition("/")[2]: each for each in reversed(likely)}
    return [by_last_part[part] for part in get_close_matches(name, by_last_part, cutoff=0.7)]
