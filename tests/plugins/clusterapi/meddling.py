"""A client that lets a test act at an exact point of the provider's work, in front of the real server."""

from types import SimpleNamespace

from trimtab.plugin import KubeError


class Killed(BaseException):
    """Stands for kill -9: no handler of the provider's catches it."""


def raising(error):
    def action():
        raise error

    return action


class Meddling:
    """Each action runs once: before or after the first write of a Machine (`mark`) or of the replicas (`scale`).

    `writes` lists those that were sent. While `lagging` is set, watches show what they showed last. While
    `unreachable` is, reads fail.
    """

    def __init__(self, **actions):
        self.actions = actions
        self.writes = []
        self.reads = []
        self.lagging = self.unreachable = False

    def around(self, client):
        self._client = client
        return self

    def get(self, path, params=None):
        if self.unreachable:
            raise KubeError("no route to the server")
        self.reads.append(path)
        return self._client.get(path, params)

    def write(self, method, path, body=None):
        step = "scale" if path.endswith("/scale") else "mark"
        self.actions.pop(f"before_{step}", lambda: None)()
        self.writes.append(step)
        reply = self._client.write(method, path, body)
        self.actions.pop(f"after_{step}", lambda: None)()
        return reply

    def watch(self, path, on_change=None):
        real, shown = self._client.watch(path, on_change), []

        def items():
            if not self.lagging:
                shown[:] = real.items()
            return shown

        return SimpleNamespace(items=items)
