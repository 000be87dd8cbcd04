"""Past usage, from the cAdvisor metrics in a Prometheus."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

import msgspec
import numpy as np

from trimtab.model.cluster.nodes import Node
from trimtab.model.errors import InputError, TrimtabError
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import CPU, MEMORY
from trimtab.model.wording import some_of
from trimtab.rightsizing.objects import Ref, SizedPod
from trimtab.rightsizing.sources.prometheus_labels import Blend, Matcher, blends_by_name, blends_by_origin
from trimtab.rightsizing.usage.histogram import DAY, Floats
from trimtab.rightsizing.usage.history import PEAKS_KEPT_FOR, Series, UsageHistory

_STEP = 300
_TIMEOUT = 60
# Bounds an answer at a few megabytes. Prometheus itself refuses over 11,000 points for one series.
_POD_DAYS_AT_ONCE = 400
_MAX_DAYS_AT_ONCE = 30
_CPU = "max by (pod, container) (rate(container_cpu_usage_seconds_total{%s}[%ds])) * 1000"
_MEMORY = "max by (pod, container) (max_over_time(container_memory_working_set_bytes{%s}[%ds]))"
# One series for each scrape target, or for each pod, with the labels that say where it came from.
_TARGETS = "count without (namespace, pod, container, id, name, image) (container_memory_working_set_bytes{%s})"
_PODS = "count without (container, id, name, image) (container_memory_working_set_bytes{%s})"
_DAILY_PEAK = f"max by (container) (max_over_time((%s)[1d:{_STEP}s]))"

# Generated names have no vowels, which keeps the pods of `web-api` from passing for those of `web`.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
# What comes between a controller's name and the five characters that end the names of its pods.
_INFIXES = {"CronJob": "[0-9]+-", "Job": "([0-9]+-)?", "DaemonSet": "", "ReplicaSet": "", "ReplicationController": ""}
_TEMPLATE_HASH = f"{_GENERATED}{{6,10}}-"


class _Result(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class _Data(msgspec.Struct):
    result: list[_Result]


class _Answer(msgspec.Struct):
    data: _Data


def checked_address(text: str) -> str:
    """Raises ValueError."""
    parts = urlsplit(text)
    if "@" in parts.netloc:
        raise ValueError("an address cannot hold credentials; use --prometheus-bearer-token-file")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"{text!r} is not an address; write it like http://prometheus.monitoring:9090")
    return text.rstrip("/")


def parse_header(text: str) -> tuple[str, str]:
    """Raises ValueError, which does not repeat the text: it may be a secret."""
    match = re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*([!-~][ -~]*?)\s*", text, re.ASCII)
    if not match:
        raise ValueError("a header is a name and a value in plain ASCII; write it like 'X-Scope-OrgID: prod'")
    return match[1], match[2]


class Prometheus:
    def __init__(
        self,
        address: str,
        token_file: str | None = None,
        selector: Sequence[Matcher] = (),
        headers: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._address, self._token_file, self.selector, self._headers = address, token_file, selector, headers
        self._targets_checked = False

    def load(
        self,
        history: UsageHistory,
        workload: Ref,
        pods: Sequence[SizedPod],
        start: float,
        end: float,
        nodes: Mapping[str, Node] = EMPTY,
    ) -> None:
        """Add what its pods, past ones included, used in that period, and their daily peaks in the weeks before it.

        Raises TrimtabError, and then adds nothing. `nodes` help to tell this cluster's series from another's.
        """
        pod_names = json.dumps(_pod_names(workload, pods))
        containers = ",".join([*map(str, self.selector), 'container!=""', 'container!="POD"'])
        selector = f"namespace={json.dumps(workload.namespace)},pod=~{pod_names},{containers}"
        self._check_targets(containers, end, nodes)
        self._check_pods(selector, end, pods, nodes)
        days = min(max(_POD_DAYS_AT_ONCE // max(len(pods), 1), 1), _MAX_DAYS_AT_ONCE)
        cpu, memory = (list(self._series(query % (selector, _STEP), start, end, days)) for query in (_CPU, _MEMORY))
        peaks = [
            (resource, *each)
            for resource, query in ((CPU, _CPU), (MEMORY, _MEMORY))
            for each in self._series(_DAILY_PEAK % (query % (selector, _STEP)), end - PEAKS_KEPT_FOR, start, days, DAY)
        ]
        # Days of CPU alone would lend their confidence to memory advice that rests on one live sample.
        complete = {container for container, _ in cpu} & {container for container, _ in memory}
        for container, series in cpu:
            if container in complete:
                history.replay_cpu(history.row(workload, container), series, minutes=_STEP // 60)
        for container, series in memory:
            if container in complete:
                history.replay_memory(history.row(workload, container), series)
        for resource, container, series in peaks:
            if container in complete:
                history.replay_peaks(history.row(workload, container), resource, series)

    def _check_targets(self, selector: str, end: float, nodes: Mapping[str, Node]) -> None:
        """A workload's own series would not show it if they all came from another cluster."""
        if not self._targets_checked:
            targets = [result.metric for result in self._query(_TARGETS % selector, end, end, _STEP)]
            self._refuse([*blends_by_origin(targets, (), nodes), *blends_by_name(targets)])
            self._targets_checked = True

    def _check_pods(self, selector: str, end: float, pods: Sequence[SizedPod], nodes: Mapping[str, Node]) -> None:
        results = self._query(_PODS % selector, end - PEAKS_KEPT_FOR // DAY * DAY, end, DAY)
        current = [result.metric for result in results if result.values and result.values[-1][0] > end - DAY / 2]
        by_origin = blends_by_origin(current, {pod.name for pod in pods}, nodes)
        self._refuse([*by_origin, *blends_by_name(result.metric for result in results)])

    def _refuse(self, blends: Sequence[Blend]) -> None:
        """A label that the selector names is one that the user has thought about."""
        chosen = {matcher.label for matcher in self.selector}
        if blend := next((each for each in blends if each.label not in chosen), None):
            ours = Matcher(blend.label, "=", "NAME" if blend.ours is None else blend.ours)
            selector = ",".join(map(str, [*self.selector, ours]))
            values = some_of(sorted(value or "unset" for value in blend.values))
            raise InputError(
                f"{self._address} holds several clusters, whose usage would be blended: the label {blend.label} is "
                f"{values}. Pick this one with --prometheus-selector='{selector}'."
            )

    def _series(
        self, query: str, start: float, end: float, days: int, step: float = _STEP
    ) -> Iterator[tuple[str, Series]]:
        parts: dict[tuple[str, str], list[Floats]] = defaultdict(list)
        # Steps are counted back from the end, so that the last of them sees the newest samples.
        for first in np.arange(end - (end - start) // step * step, end + 1, days * DAY).tolist():
            for result in self._query(query, first, min(first + days * DAY - step, end), step):
                points = np.array(result.values, np.float64).reshape(-1, 2)
                sensible = np.isfinite(points[:, 1]) & (points[:, 1] >= 0)
                parts[result.metric.get("pod", ""), result.metric.get("container", "")].append(points[sensible])
        return ((container, Series(*np.concatenate(points).T)) for (_, container), points in parts.items())

    def _query(self, query: str, start: float, end: float, step: float) -> list[_Result]:
        form = {"query": query, "start": f"{start:.3f}", "end": f"{end:.3f}", "step": int(step)}
        # Thanos would otherwise answer with whatever stores happen to be up.
        form["partial_response"] = "false"
        request = Request(f"{self._address}/api/v1/query_range", urlencode(form).encode())
        # No header is sent on to where a redirect leads.
        for name, value in self._headers:
            request.add_unredirected_header(name, value)
        flags = "--prometheus-address"
        try:
            if self._token_file:
                # Read each time, since projected tokens rotate.
                token = "".join(Path(self._token_file).read_text().split())
                request.add_unredirected_header("Authorization", f"Bearer {token}")
            with urlopen(request, timeout=_TIMEOUT) as response:
                return msgspec.json.decode(response.read(), type=_Answer, strict=False).data.result
        except HTTPError as error:
            if error.code in (401, 403):
                flags = "--prometheus-bearer-token-file and --prometheus-header"
            with error:
                problem = f"it answered {error.code}: {error.read(300).decode(errors='replace').strip()}"
        except msgspec.DecodeError as error:
            problem = f"its answer is not that of a Prometheus ({error})"
        except (OSError, HTTPException, UnicodeError) as error:
            problem = str(error)
        raise TrimtabError(f"cannot read history from {self._address}: {problem}. Check {flags}.")


def _pod_names(workload: Ref, pods: Sequence[SizedPod]) -> str:
    """Pods that are gone can be told only by their names. Any that break the pattern, as long ones do, are listed."""
    infix = _INFIXES.get(workload.kind, _TEMPLATE_HASH)
    suffix = "[0-9]+" if workload.kind.startswith("StatefulSet") else f"{infix}{_GENERATED}{{5}}"
    pattern = f"{re.escape(workload.name)}-{suffix}"
    return "|".join([pattern, *(re.escape(pod.name) for pod in pods if not re.fullmatch(pattern, pod.name))])
