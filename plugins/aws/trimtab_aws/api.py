"""The only module that uses boto3: clients, timeouts, paging, and AWS's errors turned into trimtab's."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from trimtab.plugin import DeniedError, GoneError, InputError, ProviderError, ThrottledError

Json = dict[str, Any]

_THROTTLED = frozenset(
    {"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException"}
    | {"ResourceContention", "ScalingActivityInProgress"}
)
_DENIED = frozenset({"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"})
_NOT_FOUND = ("AutoScalingGroup name not found", "Instance Id not found")
# The price list is served from a few regions only.
_PRICING_REGIONS = {"ap": "ap-south-1", "eu": "eu-central-1"}


class NoAnswerError(ProviderError):
    """The call may or may not have been carried out."""


class Api:
    """Actions are named as IAM names them, such as `autoscaling:SetDesiredCapacity`. Safe to share among threads."""

    def __init__(self, region: str | None = None) -> None:
        try:
            # Of the two variables, boto3 reads only AWS_DEFAULT_REGION; Cluster Autoscaler's users set the other.
            self._session = boto3.Session(region_name=region or os.environ.get("AWS_REGION") or None)
            self.region: str = self._session.region_name
        except BotoCoreError as error:
            raise InputError(f"The AWS configuration cannot be used: {error}") from error
        if not self.region:
            raise InputError("No AWS region is set. Set AWS_REGION to the region of the groups, such as us-east-1.")
        self._clients: dict[tuple[str, bool], Any] = {}
        self._creating = threading.Lock()

    def read(self, action: str, **request: object) -> Json:
        return self._call(action, request, once=False)

    def write(self, action: str, **request: object) -> Json:
        """Never retried: a termination whose answer was lost could lower the target twice."""
        return self._call(action, request, once=True)

    def items(self, action: str, field: str, **request: object) -> Iterator[Any]:
        """The list `field` of every page. Only the lack of a token marks the end: pages may be short, or empty."""
        while True:
            page = self.read(action, **request)
            yield from page.get(field, ())
            if page.get("NextToken") in (None, "", request.get("NextToken")):
                return
            request["NextToken"] = page["NextToken"]

    def _call(self, action: str, request: dict[str, object], *, once: bool) -> Json:
        service, operation = action.split(":")
        with _translated(action):
            answer: Json = getattr(self._client(service, once), xform_name(operation))(**request)
        return answer

    def _client(self, service: str, once: bool) -> Any:
        # Clients may be shared among threads, but the session that makes them may not.
        with self._creating:
            if (service, once) not in self._clients:
                pricing_region = _PRICING_REGIONS.get(self.region.partition("-")[0], "us-east-1")
                config = Config(
                    region_name=pricing_region if service == "pricing" else self.region,
                    connect_timeout=3,
                    read_timeout=10,
                    retries={"mode": "standard", "total_max_attempts": 1} if once else {"mode": "standard"},
                    max_pool_connections=32,
                )
                self._clients[service, once] = self._session.client(service, config=config)
            return self._clients[service, once]


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise _refusal(action, error.response) from error
    except (BotoCoreError, ResponseParserError) as error:
        raise NoAnswerError(f"{action} failed: {error}") from error


def _refusal(action: str, response: Json) -> ProviderError:
    code, text = (response.get("Error", {}).get(field) or "" for field in ("Code", "Message"))
    if code in _DENIED:
        return DeniedError(f"AWS denied {action}; allow it in the IAM policy of trimtab's role", code=code)
    message = f"{action} failed: {code}: {text}"
    if code in _THROTTLED:
        return ThrottledError(message, code=code)
    if code == "ValidationError" and text.startswith(_NOT_FOUND):
        return GoneError(message, code=code)
    if response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return NoAnswerError(message, code=code)
    return ProviderError(message, code=code)
