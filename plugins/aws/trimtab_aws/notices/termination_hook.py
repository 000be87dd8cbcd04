"""The lifecycle hook named `trimtab`, which holds a terminating instance until it is drained.

A hook of any other name is someone else's, who may be draining the node too, and is never completed.
"""

import math
import threading
from collections.abc import Callable, Iterable

import structlog

from trimtab.plugin import DeniedError, ProviderError
from trimtab_aws.api.asg import Asg
from trimtab_aws.api.client import AwsApi

log = structlog.get_logger()

NAME = "trimtab"
# Most who have other hooks have not given the right, and every denial lands in an audit log.
_DENIED_SECONDS = 900


class TerminationHook:
    def __init__(self, api: AwsApi, clock: Callable[[], float]) -> None:
        self._api = api
        self._clock = clock
        # The instances that trimtab has finished with, each with whether AWS has yet to be told.
        self._released: dict[str, bool] = {}
        self._denied_until = -math.inf
        self._lock = threading.Lock()

    def release(self, instance_id: str) -> None:
        with self._lock:
            self._released.setdefault(instance_id, True)

    def is_released(self, instance_id: str) -> bool:
        return instance_id in self._released

    def complete(self, asg: Asg) -> None:
        """An instance reaches the hook some time after it is terminated, so this is called again and again."""
        for member in asg.members:
            if member.held and self._released.get(member.id) and self._complete(asg.name, member.id):
                with self._lock:
                    self._released[member.id] = False

    def complete_all(self, list_groups: Callable[[], Iterable[Asg]]) -> None:
        with self._lock:
            released = set(self._released)
        for asg in list_groups() if released else ():
            self.complete(asg)
            released -= {member.id for member in asg.members}
        with self._lock:
            self._released = {each: due for each, due in self._released.items() if each not in released}

    def _complete(self, group: str, instance_id: str) -> bool:
        """Returns whether there is no more to do. It never raises, since the instance goes in any case."""
        if self._clock() < self._denied_until:
            return False
        hook = {"AutoScalingGroupName": group, "LifecycleHookName": NAME, "InstanceId": instance_id}
        try:
            # CONTINUE lets the group's other hooks finish, which ABANDON would skip.
            self._api.write("autoscaling:CompleteLifecycleAction", **hook, LifecycleActionResult="CONTINUE")
        except ProviderError as error:
            # The group has no such hook, or it has been completed.
            if error.code == "ValidationError":
                return True
            if isinstance(error, DeniedError):
                self._denied_until = self._clock() + _DENIED_SECONDS
            log.info(f"If the group has a hook named {NAME}, it still holds", instance=instance_id, error=str(error))
            return False
        return True
