"""The real loop and a real provider with its real client, in a cluster on the virtual clock."""

import threading

from tests.support.virtual.simulated import Simulation
from trimtab.plugin.describe import describe
from trimtab.simulation.process import Process


class ProviderSimulation(Simulation):
    """The safety rules are not checked, since they read the simulated cloud. `undrained` stands for the first."""

    def __init__(self, plugins, **world):
        super().__init__(describe=lambda group: describe(group, plugins, self.settings), **world)
        self.journal.listeners.remove(self.safety.check)
        self.undrained = []
        # For the provider's threads, which must not touch the virtual clock.
        self.changed = threading.Event()

    def manage(self, provider):
        self.use_provider(provider)
        self.queue = provider if hasattr(provider, "receive") else None
        self.clock.every(0.5, self._pass_on_changes)

    def start(self):
        self.process = Process(self, self.settings, observers=[self])

    def note_death(self, node):
        self.undrained += [pod.key for pod in self.store.view().load(node).pods if pod.deleted is None]

    def _pass_on_changes(self):
        if self.process and self.changed.is_set():
            self.changed.clear()
            self.process.provider_changed()
