"""`tidepack release`: takes tidepack's marks off the cluster with only a kubeconfig, and its profiles out of IAM."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from tidepack.adapters.aws import profiles
from tidepack.adapters.aws.api import Aws
from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.kube.surge import detached_pods
from tidepack.manifests.common import Metadata, Object, decode
from tidepack.manifests.core.nodes import read_node
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.nodeclasses import NodeClass
from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import Kind
from tidepack.model.taints import SURPLUS_KEYS, UNREGISTERED_KEYS
from tidepack.ports.errors import ConflictError, OutageError
from tidepack.stages.disruption.soft_taints import surplus_keys, with_surplus_taints
from tidepack.stages.migration.taints import lifting
from tidepack.stages.nodeclaim.marks import is_marked
from tidepack.stages.status.profiles import is_in_flight
from tidepack.stages.surge.undo import release_pods
from tidepack_workers import wiring
from tidepack_workers.cli.output import say, warn
from tidepack_workers.settings import Settings, load_settings

_AT_A_TIME = 8
# botocore waits for minutes on an STS that it cannot reach, and the chart's hook fails after 120 seconds.
_AWS_SECONDS = 45


def release(only: Collection[str] = ()) -> None:
    """`only` may name soft-taints, deletion-costs and instance-profiles, which can go while the nodes stay ours."""
    settings = load_settings()
    run = Release(wiring.kube_client(settings))
    if not only:
        nodes, claims = run.nodes(), run.claims()
        say(f"Released {counted(nodes, 'node')} and {counted(claims, 'NodeClaim')}. No instance was terminated.")
        if pods := run.surges():
            say(f"Undid the surge of {counted(pods, 'pod')}.")
    if "soft-taints" in only:
        say(f"Removed the soft taints of {counted(run.soft_taints(), 'node')}.")
    if not only or "deletion-costs" in only:
        say(f"Removed tidepack's deletion cost from {counted(run.deletion_costs(), 'pod')}.")
    if not only or "instance-profiles" in only:
        try:
            _delete_profiles(run, settings)
        except (OutageError, InputError) as error:
            if set(only) == {"instance-profiles"}:
                raise
            # The rest needs no AWS login, and an uninstall must not fail for want of one.
            warn([f"instance profiles were not deleted: {error}"])
    if run.problems:
        warn(sorted(run.problems))
        raise OutageError("some marks are left, as the warnings say. Mend their cause, and run this again.")


def _delete_profiles(run: "Release", settings: Settings) -> None:
    with ThreadPool(1) as thread:  # a daemon thread, so it does not keep the process from ending
        deletion = thread.apply_async(run.instance_profiles, (settings, time.time()))
        deletion.wait(_AWS_SECONDS)
        if not deletion.ready():
            raise OutageError(f"AWS did not answer within {_AWS_SECONDS} s")
        outcome = deletion.get()
    say(f"Deleted {counted(len(outcome.deleted), 'instance profile')}.")
    warn(f"{name} is kept for its instances. Run this again once they are terminated." for name in outcome.in_use)


class Release:
    """The methods for marks return how many objects they changed. A refused object does not stop the others."""

    def __init__(self, client: Client) -> None:
        self._client, self._cluster = client, KubeCluster(client)
        self.problems: list[str] = []

    def nodes(self) -> int:
        return self._patch_nodes(_full_release)

    def surges(self) -> int:
        return release_pods(self._cluster, detached_pods(self._client))

    def soft_taints(self) -> int:
        return self._patch_nodes(lambda n: NodePatch(taints=with_surplus_taints(n, 0)) if surplus_keys(n) else None)

    def claims(self) -> int:
        try:
            paths = [RESOURCES[Kind.NODE_CLAIM].path(name=meta.name) for meta in self._metadata(Kind.NODE_CLAIM)]
        except NotFoundError:  # the CRDs are gone already
            return 0
        return self._each(partial(self._cluster.lift_finalizer, path) for path in paths)

    def deletion_costs(self) -> int:
        """Only the metadata is read, so that finished pods and pods that tidepack cannot read are released too."""

        def remove(meta: Metadata) -> bool:
            self._cluster.set_deletion_cost(Pod(meta.uid, meta.name, PodShape(meta.namespace, {})), 0)
            return True

        marked = (meta for meta in self._metadata(Kind.POD) if keys.OUR_DELETION_COST in meta.annotations)
        return self._each(partial(remove, meta) for meta in marked)

    def instance_profiles(self, settings: Settings, now: float) -> profiles.Deletion:
        """A class keeps its profile only for a launch whose instance EC2 may not list yet."""
        classes: list[NodeClass] = []
        launching: set[str] = set()
        with suppress(NotFoundError):  # the CRDs are gone already
            for item in self._client.items(RESOURCES[Kind.NODE_CLASS].path()):
                with suppress(InputError):  # nothing is launched from it
                    classes.append(read_node_class(item))
            launching = {claim.node_class for claim in self._cluster.claims() if is_in_flight(claim, settings, now)}
        if classes and all(found.spec.instance_profile for found in classes):  # there may be no route to IAM
            return profiles.Deletion([], [])
        if not settings.cluster_name:
            raise InputError("name the EKS cluster with --cluster-name, and log in to its AWS account")
        aws, cluster = Aws(settings.region), settings.cluster_name
        needed = [found.spec for found in classes if found.name in launching or found.spec.instance_profile]
        outcome = profiles.delete_unused(aws, cluster, needed)
        outcome.in_use.extend(profiles.profile_name(aws, cluster, spec) for spec in needed if spec.role)
        return outcome

    def _metadata(self, kind: Kind) -> Iterator[Metadata]:
        return (decode(item, Object).metadata for item in self._client.items(RESOURCES[kind].path()))

    def _patch_nodes(self, patch_for: Callable[[Node], NodePatch | None]) -> int:
        def patch(name: str) -> bool:
            if (node := self._cluster.node(name)) and (found := patch_for(node)):
                self._cluster.patch_node(node, found)
                return True
            return False

        names = []
        for item in self._client.items(RESOURCES[Kind.NODE].path()):
            try:
                if patch_for(node := read_node(item)):
                    names.append(node.name)
            except InputError as error:
                self.problems.append(f"node {decode(item, Object).metadata.name}: {error}")
        return self._each(partial(patch, name) for name in names)

    def _each(self, changes: Iterable[Callable[[], bool]]) -> int:
        with ThreadPool(_AT_A_TIME) as threads:
            return sum(threads.map(self._attempt, list(changes), chunksize=1))

    def _attempt(self, change: Callable[[], bool]) -> bool:
        try:
            return _despite_conflicts(change)
        except (OutageError, ConflictError) as error:
            self.problems.append(str(error))
            return False


@retry(retry=retry_if_exception_type(ConflictError), stop=stop_after_attempt(10), reraise=True)
def _despite_conflicts(change: Callable[[], bool]) -> bool:
    """Each attempt reads its object afresh."""
    return change()


def _full_release(node: Node) -> NodePatch | None:
    """The patch that removes tidepack's cordon, taints and finalizer, if the node has any."""
    unmarked = lifting(node)
    taints = tuple(taint for taint in unmarked.taints or () if taint.key not in (*UNREGISTERED_KEYS, *SURPLUS_KEYS))
    finalizers = tuple(finalizer for finalizer in node.finalizers if finalizer != keys.FINALIZER)
    if not (node.hold_annotated or is_marked(node)) and (taints, finalizers) == (node.taints, node.finalizers):
        return None
    annotations = unmarked.annotations | {keys.HOLD: None}
    return NodePatch(unmarked.labels, annotations, taints, finalizers, False if node.held else unmarked.cordoned)
