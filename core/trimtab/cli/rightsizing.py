"""The flags that turn right-sizing on in `trimtab run`. Its code is loaded only if one of them does."""

from pathlib import Path
from typing import TYPE_CHECKING

from trimtab.cli.flag import PATH, SWITCH, Flag, Kind, duration, one_of, text
from trimtab.cli.options import Options
from trimtab.control.ports import LeasePort
from trimtab.model.errors import InputError
from trimtab.model.times import format_duration

if TYPE_CHECKING:
    from trimtab.control.rightsizing.prometheus import Prometheus
    from trimtab.control.rightsizing.service import Rightsizer
    from trimtab.control.rightsizing.settings import RightsizingSettings
    from trimtab.kube.client import Client

_MAX_WINDOW = 400 * 86400


def _address(typed: str) -> str:
    from trimtab.control.rightsizing.prometheus import checked_address

    return checked_address(typed)


def _window(typed: str) -> float:
    seconds: float = duration(60).parse(typed)
    if seconds > _MAX_WINDOW:
        raise ValueError(f"{typed} is too long; the most is {format_duration(_MAX_WINDOW)}")
    return seconds


# `trimtab recommend` takes these too.
ADVICE_FLAGS = (
    Flag(
        "recommender-strategy",
        "How usage becomes a request: by weighing reserving against falling short, or by VPA's percentiles.",
        one_of("cost", "vpa"),
        "cost",
        aliases=("strategy",),
    ),
    Flag(
        "history-window",
        "How far back usage is loaded, and how long history is kept after its last sample.",
        Kind("DURATION", _window, format_duration),
        8 * 86400,
    ),
    Flag("prometheus-address", "A Prometheus to load past usage from.", Kind("URL", _address), aliases=("prometheus",)),
    Flag("prometheus-bearer-token-file", "A file that holds the token for that Prometheus.", PATH),
)

FLAGS = (
    Flag("vpa-recommender", "Write recommendations to VerticalPodAutoscaler objects.", SWITCH),
    Flag("vpa-updater", "Resize pods as their VerticalPodAutoscaler recommends.", SWITCH),
    Flag("scaling-policies", "Keep an HPA for each ScalingPolicy object.", SWITCH),
    Flag("recommender-name", "Serve the VPA objects that name this recommender.", text("NAME"), "default"),
    Flag("recommender-interval", "How often usage is sampled, and advice given and applied.", duration(1), 60),
    Flag("vpa-namespace", "Where VPA's admission webhook runs, if it does.", text("NAME"), "kube-system"),
    *ADVICE_FLAGS,
)


def prometheus(options: Options) -> "Prometheus | None":
    from trimtab.control.rightsizing.prometheus import Prometheus

    address, token_file = options["prometheus-address"], options["prometheus-bearer-token-file"]
    if token_file and not Path(token_file).is_file():
        raise InputError(f"--prometheus-bearer-token-file: {token_file} is not a file. Check the path.")
    return Prometheus(address, token_file) if address else None


def configure(options: Options) -> "RightsizingSettings | None":
    """None unless a flag asks for one of the controllers. Needs no network. Raises InputError."""
    if not (options["vpa-recommender"] or options["vpa-updater"] or options["scaling-policies"]):
        return None
    from trimtab.control.rightsizing.settings import RightsizingSettings
    from trimtab.workloads.strategies import STRATEGIES

    return RightsizingSettings(
        recommender=options["vpa-recommender"],
        updater=options["vpa-updater"],
        scaling_policies=options["scaling-policies"],
        recommender_name=options["recommender-name"],
        strategy=STRATEGIES[options["recommender-strategy"]],
        interval=options["recommender-interval"],
        window=options["history-window"],
        prometheus=prometheus(options),
        vpa_namespace=options["vpa-namespace"],
    )


def start(settings: "RightsizingSettings", client: "Client", lease: LeasePort, *, dry_run: bool) -> "Rightsizer":
    from trimtab.control.rightsizing.service import Rightsizer

    return Rightsizer(settings, client, lease, dry_run=dry_run)
