"""Follows the config file while the controller runs. A bad edit keeps the last good settings."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Self

import structlog

from trimtab.config.flags import SETTING_FLAGS
from trimtab.config.options import Options
from trimtab.model.errors import TrimtabError
from trimtab.model.settings import Settings

log = structlog.get_logger()

_POLL_SECONDS = 1.0
# The provider, the Lease, the watches and the expanders are set up once.
_READ_ONCE = {"cluster-name", "namespace", "expander"}
_LIVE_FLAGS = {flag.name for flag in SETTING_FLAGS} - _READ_ONCE | {"consolidate"}


class ConfigReloader:
    """Polls in a thread while it is entered. Its methods may be called from any thread."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._settings = options.settings
        self._path = Path(options["config"] or "")
        # Nothing counts as read, because the file may have changed since `options` was made.
        self._read: object = object()
        self._seen = self._fingerprint()
        self._last_good = options.config
        self._good = True
        self._stopped = threading.Event()

    def settings(self) -> Settings:
        """The same object for as long as nothing changes."""
        return self._settings

    def is_current(self) -> bool:
        """False while the file holds an edit that was refused."""
        return self._good

    def __enter__(self) -> Self:
        # A pipe cannot be read twice.
        if self._path.is_file():
            threading.Thread(target=self._follow, name="config", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def poll(self) -> None:
        """Reads a change once it has stood for two polls: half a file can be valid, and lack the budgets."""
        previous, self._seen = self._seen, self._fingerprint()
        if self._seen == previous and self._seen != self._read:
            self._read = self._seen
            try:
                fresh = self._options.reloaded()
                # Expanders take effect only at a restart, which is too late to hear of a mistake.
                fresh.plugins.expanders(fresh.config.flags.get("expander", ()))
                self._adopt(fresh)
            except TrimtabError as error:
                self._good = False
                log.error("The config file is refused, so the last good one stays in force", error=str(error))

    def _follow(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            self.poll()

    def _fingerprint(self) -> object:
        # stat follows links, so the kubelet's swap of a ConfigMap's folder shows as another inode.
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _adopt(self, fresh: Options) -> None:
        if self._fingerprint() != self._read or (self._good and fresh.config == self._last_good):
            return
        self._good, self._last_good = True, fresh.config
        settings = replace(fresh.settings, **{name.replace("-", "_"): self._options[name] for name in _READ_ONCE})
        if settings != self._settings:
            self._settings = settings
        log.info("The config file was reloaded", file=str(self._path))
        for warning in fresh.config.warnings:
            log.warning(warning)
        for name in sorted({*fresh.config.flags, *self._options.config.flags} - _LIVE_FLAGS):
            if fresh[name] != self._options[name]:
                log.warning("This flag changes only at a restart", flag=name)
