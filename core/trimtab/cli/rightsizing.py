"""The flags that turn right-sizing on in `trimtab run`. Its code is loaded only if one of them does."""

from pathlib import Path
from typing import TYPE_CHECKING

from trimtab.config.flag import PATH, SWITCH, FlagSpec, FlagType, duration, one_of, text
from trimtab.config.flags import ADDRESS, NAME
from trimtab.config.options import Options
from trimtab.model.errors import InputError
from trimtab.model.times import format_duration

if TYPE_CHECKING:
    from trimtab.rightsizing.controllers.settings import RightsizingSettings
    from trimtab.rightsizing.sources.prometheus import Prometheus
    from trimtab.rightsizing.webhook.settings import WebhookSettings

_LONGEST = 400 * 86400


def _address(typed: str) -> str:
    from trimtab.rightsizing.sources.prometheus import checked_address

    return checked_address(typed)


def _selector(typed: str) -> object:
    from trimtab.rightsizing.sources.prometheus_labels import parse_selector

    return parse_selector(typed)


def _header(typed: str) -> object:
    from trimtab.rightsizing.sources.prometheus import parse_header

    return parse_header(typed)


def _period(least: float) -> FlagType:
    def parse(typed: str) -> float:
        seconds: float = duration(least).parse(typed)
        if seconds > _LONGEST:
            raise ValueError(f"{typed} is too long; the most is {format_duration(_LONGEST)}")
        return seconds

    return FlagType("DURATION", parse, format_duration)


# `trimtab recommend` takes these too.
ADVICE_FLAGS = (
    FlagSpec(
        "recommender-strategy",
        "How usage becomes a request: by weighing reserving against falling short, or by VPA's percentiles.",
        one_of("cost", "vpa"),
        "cost",
        aliases=("strategy",),
    ),
    FlagSpec(
        "history-window",
        "How far back usage is loaded, and how long history is kept after its last sample.",
        _period(60),
        8 * 86400,
    ),
    FlagSpec(
        "prometheus-address",
        "A Prometheus to load past usage from.",
        FlagType("URL", _address),
        aliases=("prometheus",),
    ),
    FlagSpec("prometheus-bearer-token-file", "A file that holds the token for that Prometheus.", PATH),
    FlagSpec(
        "prometheus-selector",
        'The label matchers that pick this cluster in a shared Prometheus, such as `cluster="prod"`.',
        FlagType("MATCHERS", _selector, lambda matchers: ",".join(map(str, matchers))),
    ),
    FlagSpec(
        "prometheus-header",
        "A header for its requests, such as `X-Scope-OrgID: prod`.",
        FlagType("NAME:VALUE", _header, lambda header: f"{header[0]}: (hidden)"),
        repeats=True,
    ),
)

FLAGS = (
    FlagSpec("vpa-recommender", "Write recommendations to VerticalPodAutoscaler objects.", SWITCH),
    FlagSpec("vpa-updater", "Resize pods as their VerticalPodAutoscaler recommends.", SWITCH),
    FlagSpec("vpa-admission", "Serve a webhook that gives new pods the size that their VPA recommends.", SWITCH),
    FlagSpec("vpa-admission-address", "Where to serve it.", ADDRESS, ("", 10250)),
    FlagSpec(
        "vpa-admission-name",
        "The name of its MutatingWebhookConfiguration, and of its ConfigMap in --namespace.",
        NAME,
        "trimtab-admission",
    ),
    FlagSpec("vpa-admission-cert-dir", "A folder with cert-manager's or VPA's certificate, in place of its own.", PATH),
    FlagSpec("vpa-admission-cert-lifetime", "How long each of its own certificates is valid.", _period(10), 7 * 86400),
    FlagSpec("scaling-policies", "Keep an HPA for each ScalingPolicy object.", SWITCH),
    FlagSpec("recommender-name", "Serve the VPA objects that name this recommender.", text("NAME"), "default"),
    FlagSpec("recommender-interval", "How often usage is sampled, and advice given and applied.", duration(1), 60),
    FlagSpec("vpa-namespace", "Where VPA's admission webhook runs, if it does.", text("NAME"), "kube-system"),
    *ADVICE_FLAGS,
)


def prometheus(options: Options) -> "Prometheus | None":
    from trimtab.rightsizing.sources.prometheus import Prometheus

    address, token_file = options["prometheus-address"], options["prometheus-bearer-token-file"]
    if token_file and not Path(token_file).is_file():
        raise InputError(f"--prometheus-bearer-token-file: {token_file} is not a file. Check the path.")
    selector, headers = options["prometheus-selector"] or (), options["prometheus-header"]
    return Prometheus(address, token_file, selector, headers) if address else None


def _webhook(options: Options) -> "WebhookSettings | None":
    """A dry run changes no pod, so it serves none."""
    from trimtab.rightsizing.webhook.settings import WebhookSettings, certificate_files

    if not options["vpa-admission"] or options["dry-run"]:
        return None
    folder = options["vpa-admission-cert-dir"]
    if folder and not options["check"]:
        certificate_files(Path(folder))
    return WebhookSettings(
        address=options["vpa-admission-address"],
        name=options["vpa-admission-name"],
        namespace=options.settings.namespace,
        kubeconfig=options["kubeconfig"] or None,
        certificate_folder=folder,
        certificate_lifetime=options["vpa-admission-cert-lifetime"],
        log_format=options["logging-format"],
    )


def configure(options: Options) -> "RightsizingSettings | None":
    """None unless a flag asks for one of the controllers. Needs no network. Raises InputError."""
    if not any(options[flag] for flag in ("vpa-recommender", "vpa-updater", "vpa-admission", "scaling-policies")):
        return None
    from trimtab.rightsizing.controllers.settings import RightsizingSettings
    from trimtab.rightsizing.usage.strategies import STRATEGIES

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
        webhook=_webhook(options),
    )
