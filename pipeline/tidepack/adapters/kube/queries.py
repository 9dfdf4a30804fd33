"""Asks the tidepack in a cluster something, with nothing but the API server in between."""

import gzip
import secrets
import time
from contextlib import suppress

from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.manifests.common import decode
from tidepack.manifests.crds.queries import QueryObject, QuerySpec, query_path
from tidepack.manifests.kinds import OURS
from tidepack.ports.errors import ConflictError, OutageError, RefusedError

TAKE_SECONDS = 15  # for a worker to take the Query
ANSWER_SECONDS = 120  # for its answer; `doctor` may have to wait for AWS


def ask(client: Client, spec: QuerySpec) -> bytes:
    name = f"query-{secrets.token_hex(12)}"
    try:
        with suppress(ConflictError):  # the call was repeated, and the first one had arrived
            client.call(
                "POST", query_path(), {"apiVersion": OURS, "kind": "Query", "metadata": {"name": name}, "spec": spec}
            )
    except NotFoundError:
        raise NotFoundError(
            "this cluster has no queries.tidepack.dev, so tidepack is not installed there or is too old to be asked "
            "through the API server. Check the context, upgrade the chart, or run this command in one of its pods"
        ) from None
    except RefusedError as error:
        raise RefusedError(
            f"{error}. It takes a valid login and a binding to the chart's ClusterRole *-reader"
        ) from None
    try:
        return _await_answer(client, name, spec.installation)
    finally:
        with suppress(OutageError):  # a worker deletes what is left behind
            client.send("DELETE", query_path(name))


def _await_answer(client: Client, name: str, installation: str) -> bytes:
    started, pause = time.monotonic(), 0.02
    while True:
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
        status = decode(client.call("GET", query_path(name)), QueryObject).status
        if status.answer:
            return gzip.decompress(status.answer)
        waited = time.monotonic() - started
        if status.worker and waited > ANSWER_SECONDS:
            raise OutageError(f"the launch worker {status.worker} took the query and did not answer; see its log")
        if not status.worker and waited > TAKE_SECONDS:
            where = f" in namespace {installation}" if installation else ""
            raise OutageError(
                f"no launch worker{where} took the query within {TAKE_SECONDS} s. Look for one with "
                "`kubectl get pods -A -l app.kubernetes.io/name=tidepack`, and read its log"
            )
