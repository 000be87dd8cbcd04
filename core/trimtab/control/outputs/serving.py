"""Puts the outputs together for `trimtab run`, as its flags ask."""

from typing import Self

import structlog

from trimtab.config.options import Options
from trimtab.config.reloading import ConfigReloader
from trimtab.control.outputs.event_sink import EventSink, Subject
from trimtab.control.outputs.events import Events
from trimtab.control.outputs.health import Liveness
from trimtab.control.outputs.lower_bound import LowerBound
from trimtab.control.outputs.metrics import Metrics
from trimtab.control.outputs.server import Server
from trimtab.control.outputs.shadow import ShadowLog
from trimtab.control.outputs.status import StatusConfigMap
from trimtab.control.ports import Observer
from trimtab.plugin.provider import KubeClient

log = structlog.get_logger()


class Outputs:
    """Serves /metrics and /health-check while it is entered. Nothing is written to the cluster before `lead`."""

    def __init__(self, options: Options, config: ConfigReloader) -> None:
        self._options = options
        self._settings = config.settings
        self._health = Liveness(
            max_inactivity=options["max-inactivity"],
            max_failing_time=options["max-failing-time"],
            max_startup_time=options["max-startup-time"],
        )
        self._lower_bound = LowerBound(config.settings)
        self._metrics = Metrics(options, config, self._lower_bound)
        self._sink: EventSink | None = None
        self._status: StatusConfigMap | None = None

    def __enter__(self) -> Self:
        self._server = Server(self._options["address"], self._metrics.registry, self._health)
        log.info("Serving /metrics and /health-check", port=self.port)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._metrics.leading = False
        # After a failure the lease may be another's, and so may the status ConfigMap.
        if self._sink:
            self._sink.close(flush=error is None)
        if self._status:
            self._status.close(delete=error is None)
        self._server.close()

    @property
    def port(self) -> int:
        return int(self._server.server_address[1])

    def lead(self, client: KubeClient) -> list[Observer]:
        """The observers for a loop that is about to start."""
        self._health.start()
        self._metrics.leading = True
        observers: list[Observer] = [self._health, self._metrics, self._lower_bound]
        if self._options["dry-run"]:
            return [*observers, ShadowLog()]
        namespace, name = self._options["namespace"], self._options["status-config-map-name"]
        self._sink = EventSink(client)
        observers.append(Events(self._sink, Subject("ConfigMap", name, namespace), self._settings))
        if self._options["write-status-configmap"]:
            self._status = StatusConfigMap(client, namespace, name)
            observers.append(self._status)
        return observers
