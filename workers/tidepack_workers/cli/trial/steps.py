"""Follows a trial's node through its life, by what the API server shows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec import UNSET

from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.manifests.common import Document, decode
from tidepack.manifests.crds.nodeclaims import read_node_claim
from tidepack.manifests.kinds import RESOURCES, api_path
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Kind
from tidepack.model.resources import CPU, MEMORY, MIB, PODS, STORAGE, format_amount
from tidepack.ports.clock import Clock
from tidepack.ports.errors import BusyError, OutageError
from tidepack.state.readiness import blocker
from tidepack_workers.cli.doctor import Finding
from tidepack_workers.cli.trial import remedies
from tidepack_workers.cli.trial.objects import TrialObjects
from tidepack_workers.queries import Diagnosis, Quote

T = TypeVar("T")
_POLL_SECONDS = 1
_SHUTDOWN_FACTOR = 2  # of the timeout, since an instance stays `shutting-down` for minutes
_TOLERATED_SHORTFALL = 0.02  # a file system keeps a little of its disk
_NO_REASON = "Read the launch workers' log."
_ON_THE_NODE = f"If no cause is named, the role may lack an access entry, or the node a route. {remedies.NETWORK}"
_STARTUP = "What lifts a start-up taint must also tolerate the trial's taint, tidepack.dev/doctor."


class _StuckError(OutageError):
    pass


class Trial:
    def __init__(self, client: Client, clock: Clock, objects: TrialObjects, timeout: float) -> None:
        self._client, self._cluster, self._clock = client, KubeCluster(client), clock
        self._objects, self._timeout = objects, timeout
        self._claim: NodeClaim  # as last seen, from the end of the launch on

    def run(self, quote: Quote, image: str, diagnose: Callable[[], Diagnosis]) -> Iterator[Finding]:
        """It ends with the first step that fails. A wrong prediction does not keep the node from working."""
        steps: list[tuple[str, Callable[[], str], str]] = [
            ("Launch", lambda: self._launch(quote, image), _NO_REASON),
            ("Register", self._register, _ON_THE_NODE),
            ("Ready", self._initialize, _STARTUP),
            ("Pod", self._run_pod, "See the kubelet's log on that node."),
            ("Drain", self._drain, _NO_REASON),
            ("Terminate", self._terminate, _NO_REASON),
        ]
        for name, step, fallback in steps:
            started = self._clock.time()
            try:
                yield Finding(name, True, f"{step()}, after {self._clock.time() - started:.0f} s", "")
                if step == self._initialize:
                    yield self._compare_allocatable()
            except OutageError as error:
                found = Diagnosis()
                if isinstance(error, _StuckError) and step not in (self._drain, self._terminate):
                    with suppress(OutageError, InputError):  # the symptom is still worth telling
                        found = diagnose()
                detail = f"{str(error).rstrip('. ')}. {found.cause}".strip()
                remedy = found.remedy or remedies.remedy_for(detail) or fallback
                yield Finding(name, False, detail, remedy, list(found.console) or UNSET)
                return

    def clean_up(self) -> Finding:
        try:
            self._objects.delete()
            self._wait(lambda: not self._claims(), self._still_there, _SHUTDOWN_FACTOR)
        except OutageError as error:
            remedy = f"tidepack goes on removing it. Watch `kubectl get tclaim -l {keys.POOL}={self._objects.name}`."
            return Finding("Clean-up", False, str(error), remedy)
        return Finding("Clean-up", True, "nothing of the trial is left", "")

    def _launch(self, quote: Quote, image: str) -> str:
        objects = self._objects
        objects.create_pool(quote)
        # A pod that came before tidepack had seen its pool would be refused at first.
        self._wait(lambda: self._document(objects.pool_path).get("status"), lambda: "tidepack has not seen the pool")
        objects.create_pod(image, quote.pod_labels)

        def launched() -> NodeClaim | None:
            claim = next((claim for claim in self._claims() if claim.instance_id), None)
            if claim is None and self._warnings("Pod", objects.name, "NoNode"):
                raise _StuckError(f"no instance was launched. {self._warnings('NodePool', objects.name)}")
            return claim

        self._claim = claim = self._wait(launched, lambda: "no instance was launched")
        return f"{claim.instance_id}, {claim.capacity_type} {claim.instance_type} in {claim.zone} at ${claim.price:g}/h"

    def _register(self) -> str:
        def symptom() -> str:
            return f"{self._claim.instance_id} did not register a Node. {self._warnings('NodeClaim', self._claim.name)}"

        self._wait(lambda: self._current().registered, symptom)
        return f"it is the node {self._claim.node}"

    def _initialize(self) -> str:
        def why_not() -> str:
            node = self._cluster.node(self._claim.node)
            conditions = self._document(RESOURCES[Kind.NODE].path(name=self._claim.node)).get("status", {})
            said = [c.get("message", "") for c in conditions.get("conditions", ()) if c["type"] == "Ready"]
            reasons = [blocker(self._claim, node) if node else "it is gone", *([] if node and node.ready else said)]
            return f"the node is not initialized: {', '.join(filter(None, reasons))}"

        self._wait(lambda: self._current().initialized, why_not)
        return "it is Ready and has lost its start-up taints"

    def _compare_allocatable(self) -> Finding:
        node, predicted = self._cluster.node(self._claim.node), self._claim.allocatable
        offered = {r: node.allocatable.get(r, 0) if node else 0 for r in (CPU, MEMORY, STORAGE, PODS) if r in predicted}
        detail = ", ".join(f"{r} {_amount(r, n)} ({_amount(r, predicted[r])} predicted)" for r, n in offered.items())
        if short := [r for r, amount in offered.items() if amount < predicted[r] * (1 - _TOLERATED_SHORTFALL)]:
            remedy = (
                f"The node has less {' and '.join(short)} than was planned. tidepack learns that from the first "
                "node of a type, whose pods may not all fit. State what the image reserves in the class's spec.kubelet."
            )
            return Finding("Allocatable", False, detail, remedy)
        return Finding("Allocatable", True, detail, "")

    def _run_pod(self) -> str:
        def running() -> bool:
            self._current()
            status = self._document(self._objects.pod_path).get("status", {})
            if status.get("phase") == "Failed":
                raise _StuckError(f"the pod failed: {status.get('message') or status.get('reason')}")
            return any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", ()))

        self._wait(running, lambda: f"the pod did not start. {self._warnings('Pod', self._objects.name)}")
        return "it runs there"

    def _drain(self) -> str:
        self._cluster.delete_claim(self._claim.name)
        self._wait(lambda: not self._client.find(self._objects.pod_path), self._still_there)
        return "the pod was evicted"

    def _terminate(self) -> str:
        """tidepack lets a NodeClaim go only once EC2 says that its instance is terminated."""
        self._wait(lambda: not self._claims(), self._still_there, _SHUTDOWN_FACTOR)
        return f"{self._claim.instance_id} and its Node are gone"

    def _wait(self, look: Callable[[], T | None], symptom: Callable[[], str], factor: float = 1) -> T:
        deadline = self._clock.time() + self._timeout * factor
        while self._clock.time() < deadline:
            with suppress(BusyError):
                with suppress(NotFoundError):  # someone has deleted the pool, and `look` will see what came of that
                    self._objects.keep_alive()
                if found := look():
                    return found
            self._clock.sleep(_POLL_SECONDS)
        raise _StuckError(f"after {self._timeout * factor:g} s, {symptom()}")

    def _claims(self) -> list[NodeClaim]:
        name = self._objects.name
        items = self._client.items(RESOURCES[Kind.NODE_CLAIM].path(), labelSelector=f"{keys.POOL}={name}")
        return [claim for claim in map(read_node_claim, items) if claim.pool == name]

    def _current(self) -> NodeClaim:
        claim = next((claim for claim in self._claims() if claim.name == self._claim.name), None)
        if claim is None or claim.leaving:
            why = (claim and claim.removal) or self._warnings("NodePool", self._objects.name) or "it was deleted"
            raise _StuckError(f"the node was removed early: {why}")
        self._claim = claim
        return claim

    def _still_there(self) -> str:
        left = (
            f"{c.instance_id or c.name} is still there. {self._warnings('NodeClaim', c.name)}" for c in self._claims()
        )
        return " ".join(left).strip() or "the pod is still there"

    def _document(self, path: str) -> Document:
        return decode(self._client.find(path) or {}, Document)

    def _warnings(self, kind: str, name: str, reason: str = "") -> str:
        """The last two on that object. kube-scheduler's only say that there was no node yet."""
        path = api_path("v1", "events", self._objects.namespace if kind == "Pod" else "default")
        events = [
            decode(item, Document) for item in self._client.items(path, fieldSelector=f"involvedObject.name={name}")
        ]
        messages = [
            event.get("message", "")
            for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")
            if (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == (kind, name)
            and event.get("type") == "Warning"
            and (event.get("reason") == reason if reason else event.get("reason") != "FailedScheduling")
        ]
        return " ".join(list(dict.fromkeys(messages))[-2:])


def _amount(resource: str, amount: int) -> str:
    return format_amount(resource, amount - amount % MIB if resource in (MEMORY, STORAGE) else amount)
