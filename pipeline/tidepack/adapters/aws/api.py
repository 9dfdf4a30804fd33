"""Calls AWS with a shared rate limit for each action and one layer of retries, and translates its errors."""

import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from tidepack import __version__
from tidepack.model.base import InputError
from tidepack.ports.errors import BusyError, RefusedError

Json = dict[str, Any]
# Takes tokens from a shared bucket, given its name, burst, refill rate and the amount. Returns the seconds to wait.
Take = Callable[[str, float, float, float], float]

# Each bucket's burst and refill per second. They are a little under AWS's own, as other tools share the account.
_DESCRIBE, _MUTATE = (80, 16), (40, 4)
_RATES = {"terminate_instances": (80, 4), "create_tags": (80, 8), "get_products": (8, 4), "instances": (900, 1.8)}
_RATES["get_service_quota"] = 4, 4
_TRANSIENT = re.compile(
    r"RequestLimitExceeded|Throttl|TooManyRequests|Internal(Error|Failure|Server)|RequestTimeout"
    r"|^(Server\.|Service)?Unavailable"  # not InvalidAMIID.Unavailable, which is a deregistered image
    r"|IdempotentCallInProgress"  # the first call with this token may yet succeed
    r"|RequestExpired|ExpiredToken"  # credentials that ran out are renewed by the next call
)
_SHORT_WAIT = 0.3  # seconds; for a longer wait the task is scheduled again instead of sleeping
# Launches do without these, and a private cluster may have no route to them. After a timeout they are left alone.
_OPTIONAL = "arc-zonal-shift", "iam", "service-quotas"
_SILENT_SECONDS = 20  # under the period of every task that calls them


class AwsError(RefusedError):
    def __init__(self, action: str, code: str, message: str) -> None:
        # An encoded authorization message is long, and of no use without another permission.
        self.code, self.detail = code, message.partition(" Encoded authorization")[0]
        super().__init__(f"{action}: {code}: {self.detail}")


class _TransientError(BusyError):
    pass


class tolerating:  # named like contextlib.suppress, which it resembles
    """Suppresses an AwsError whose code contains this text."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, AwsError) and self._code in error.code


def is_transient(code: str) -> bool:
    return bool(_TRANSIENT.search(code))


class Aws:
    """Connects at the first call, so a worker that never needs the cloud needs no credentials."""

    def __init__(self, region: str, take: Take | None = None) -> None:
        self._region, self._take_tokens = region, take
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._silent: dict[str, tuple[float, str]] = {}  # by service, until when and why it is left alone
        self._lock = threading.RLock()

    @property
    def region(self) -> str:
        with self._lock:
            if self._session is None:
                import boto3
                from botocore.exceptions import BotoCoreError

                try:
                    self._session = boto3.Session(region_name=self._region or None)
                except BotoCoreError as error:
                    raise InputError(f"AWS configuration: {error}") from None
        if not re.fullmatch(r"[a-z0-9-]+", self._session.region_name or ""):
            raise InputError("region: name the AWS region, with --region, the `region` setting or AWS_REGION")
        return str(self._session.region_name)

    def _client(self, service: str) -> Any:
        from botocore.config import Config

        with self._lock:
            if service not in self._clients:
                region = _pricing_region(self.region) if service == "pricing" else self.region
                config = Config(
                    retries={"total_max_attempts": 1},
                    connect_timeout=3,
                    read_timeout=10 if service in _OPTIONAL else 30,
                    max_pool_connections=32,
                    user_agent_extra=f"tidepack/{__version__}",
                )
                self._clients[service] = self._session.client(service, region_name=region, config=config)
            return self._clients[service]

    def call(
        self, service: str, action: str, *, patience: float = _SHORT_WAIT, launches: int = 0, **params: Any
    ) -> Json:
        """Raises BusyError if the outcome is unknown or the rate limit is reached, and AwsError if AWS refuses.

        `patience` is the longest wait, in seconds. `launches` is the number of instances that the call asks for.
        """
        self._wait_for_rate_limit(action, 1, patience)
        # This bucket takes minutes to refill. It is drawn on last and only once, so a postponed call spends none of it.
        if launches:
            self._wait_for_rate_limit("instances", launches, patience)

        def before(state: RetryCallState) -> None:
            if state.attempt_number > 1:
                self._wait_for_rate_limit(action, 1, patience)

        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, _TransientError)),
            stop=stop_after_attempt(3 if patience <= _SHORT_WAIT else 6),
            wait=wait_random_exponential(0.1, max=patience),
            before=before,
            reraise=True,
        )
        return retrying(self._call_once, service, action, params)

    def pages(self, service: str, action: str, field: str, *, patience: float = 5, **params: Any) -> Iterator[Any]:
        while True:
            page = self.call(service, action, patience=patience, **params)
            yield from page.get(field, ())
            token = "nextToken" if "nextToken" in page else "NextToken"  # services differ
            if not page.get(token):
                return
            params[token] = page[token]

    def _wait_for_rate_limit(self, bucket: str, amount: float, patience: float) -> None:
        burst, refill = _RATES.get(bucket) or (
            _DESCRIBE if bucket.startswith(("describe", "get", "receive", "delete_m")) else _MUTATE
        )
        while self._take_tokens and (wait := self._take_tokens(bucket, burst, refill, amount)):
            if (patience := patience - wait) < 0:
                raise BusyError(f"the rate limit for {bucket} is reached", wait + random.uniform(0.2, 2))
            time.sleep(wait)

    def _call_once(self, service: str, action: str, params: Json) -> Json:
        from botocore import exceptions

        until, why = self._silent.get(service, (0, ""))
        if time.monotonic() < until:
            raise BusyError(f"{action}: {why}", _SILENT_SECONDS)
        try:
            reply: Json = getattr(self._client(service), action)(**params)
        except exceptions.ClientError as error:
            found, status = (
                error.response.get("Error", {}),
                error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0),
            )
            code = str(found.get("Code", status))
            # EC2 reports a lack of capacity with a status of 500 too, and that is a definite answer.
            if is_transient(code) or (status >= 500 and "Capacity" not in code):
                raise _TransientError(f"{action}: {code}", random.uniform(1, 4)) from None
            raise AwsError(action, code, found.get("Message", "")) from None
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise AwsError(action, type(error).__name__, str(error).splitlines()[0]) from None
        except exceptions.BotoCoreError as error:
            # A firewall that filters by name lets the connection open, and then the timeout is one of reading.
            if service in _OPTIONAL and isinstance(error, exceptions.ConnectTimeoutError | exceptions.ReadTimeoutError):
                self._silent[service] = time.monotonic() + _SILENT_SECONDS, str(error)
                raise BusyError(f"{action}: {error}", _SILENT_SECONDS) from None
            raise _TransientError(f"{action}: {error}", random.uniform(1, 4)) from None
        return reply


def _pricing_region(region: str) -> str:
    return {"ap": "ap-south-1", "eu": "eu-central-1", "cn": "cn-northwest-1"}.get(region[:2], "us-east-1")


def filters(conditions: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": values} for name, values in conditions.items()]
