"""The only module that uses boto3: clients, timeouts, paging, and AWS's errors turned into trimtab's."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    CredentialRetrievalError,
    NoCredentialsError,
    PartialCredentialsError,
)
from botocore.parsers import ResponseParserError

from trimtab.plugin import DeniedError, GoneError, InputError, ProviderError, ThrottledError

Json = dict[str, Any]

LONG_POLL_SECONDS = 20

_THROTTLED = frozenset(
    {"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException"}
    | {"ResourceContention", "ScalingActivityInProgress"}
)
_DENIED = frozenset({"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"})
_BAD_CREDENTIALS = frozenset(
    {"InvalidClientTokenId", "UnrecognizedClientException", "AuthFailure", "SignatureDoesNotMatch"}
    | {"InvalidSignatureException", "ExpiredToken", "ExpiredTokenException"}
)
_CHECK_CREDENTIALS = (
    "Give trimtab's service account a role (the annotation eks.amazonaws.com/role-arn, or EKS Pod Identity), "
    "or check the credentials in its environment"
)
_ADVICE_ON_ROLES = {
    "AssumeRoleWithWebIdentity": "Check AWS_ROLE_ARN, that IAM has the cluster's OIDC provider, "
    "and that the role's trust policy names trimtab's namespace and service account",
    "AssumeRole": "Check the role's ARN, and that its trust policy lets trimtab's own identity assume it",
}
_NOT_FOUND = ("AutoScalingGroup name not found", "Instance Id not found")
# The price list is served from a few regions only.
_PRICING_REGIONS = {"ap": "ap-south-1", "eu": "eu-central-1"}


class AwsTimeoutError(ProviderError):
    """The call may or may not have been carried out."""


class AwsApi:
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
                    read_timeout=10 + (LONG_POLL_SECONDS if service == "sqs" else 0),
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
        # boto3 gets its credentials in the course of a call, with calls of its own.
        if not action.endswith(f":{error.operation_name}"):
            raise _no_role(error.operation_name, error.response) from error
        raise _refusal(action, error.response) from error
    except (NoCredentialsError, PartialCredentialsError, CredentialRetrievalError) as error:
        raise DeniedError(f"trimtab has no AWS credentials: {error}. {_CHECK_CREDENTIALS}") from error
    except (BotoCoreError, ResponseParserError) as error:
        raise AwsTimeoutError(f"{action} failed: {error}") from error
    except (FileNotFoundError, PermissionError) as error:
        advice = "Check that the token is mounted, and that trimtab's user may read it"
        raise DeniedError(f"trimtab's AWS credentials cannot be read: {error}. {advice}") from error


def _no_role(operation: str, response: Json) -> ProviderError:
    """The call that needed the credentials was never sent."""
    code, text = _code_and_text(response)
    message = f"trimtab got no AWS credentials, because {operation} failed: {code}: {text}"
    if code in _THROTTLED:
        return ThrottledError(message, code=code)
    if code == "IDPCommunicationError" or _is_server_error(response):
        return ProviderError(message, code=code)
    return DeniedError(f"{message}. {_ADVICE_ON_ROLES.get(operation, _CHECK_CREDENTIALS)}", code=code)


def _refusal(action: str, response: Json) -> ProviderError:
    code, text = _code_and_text(response)
    if code in _DENIED:
        # IAM has no separate action for a batch.
        right = action.removesuffix("Batch")
        return DeniedError(f"AWS denied {right}; allow it in the IAM policy of trimtab's role ({text})", code=code)
    message = f"{action} failed: {code}: {text}"
    if code in _BAD_CREDENTIALS:
        return DeniedError(f"{message}. {_CHECK_CREDENTIALS}", code=code)
    if code in _THROTTLED:
        return ThrottledError(message, code=code)
    if code == "ValidationError" and text.startswith(_NOT_FOUND):
        return GoneError(message, code=code)
    if _is_server_error(response):
        return AwsTimeoutError(message, code=code)
    return ProviderError(message, code=code)


def _code_and_text(response: Json) -> tuple[str, str]:
    error = response.get("Error", {})
    return error.get("Code") or "", (error.get("Message") or "").rstrip(".")


def _is_server_error(response: Json) -> bool:
    return bool(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500)
