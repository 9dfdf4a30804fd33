"""`tidepack doctor`."""

import time
from collections.abc import Callable
from functools import partial

from msgspec import UNSET, UnsetType, field

from tidepack.adapters.aws import checks, joining, profiles
from tidepack.adapters.aws.api import Aws, AwsError
from tidepack.adapters.aws.joining import Access
from tidepack.adapters.kube import permissions
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.kube.discovery import served_plurals
from tidepack.adapters.kube.essentials import ADD_ONS, Essentials
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.common import Object, Source, decode
from tidepack.manifests.core import cni
from tidepack.manifests.crds.definitions import definitions
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.files.catalog import read_prices
from tidepack.manifests.kinds import OURS, RESOURCES
from tidepack.model.base import InputError, counted
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.records import Kind
from tidepack.ports.errors import BusyError, OutageError
from tidepack.reports import capacity_reservations, supply
from tidepack.reports.base import FORMAT, Report
from tidepack_workers import wiring
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import print_json, say
from tidepack_workers.cli.trial import remedies
from tidepack_workers.queries import DoctorQuery, Outcome
from tidepack_workers.settings import load_settings

_ATTACH_POLICY = "Give the launch workers' role this release's controller policy; see docs/iam.md."
# Each is followed by a node class's name.
CLASS_CHECKS = _NODE_CLASS, _LAUNCH_PERMISSIONS, _ACCESS_ENTRY = "Node class", "Launch permissions", "Access entry"


class Finding(Report):
    check: str
    ok: bool
    detail: str
    remedy: str = field(name="mend")
    console: list[str] | UnsetType = UNSET


class DoctorReport(Report):
    format: int
    checks: list[Finding]


def answer(_: Installation, query: DoctorQuery) -> Outcome:
    return Outcome(report(_Doctor().examine(), query.output == "json"))


def report(findings: list[Finding], as_json: bool) -> int:
    """Prints the findings, and returns the exit code."""
    if as_json:
        print_json(DoctorReport(FORMAT, findings))
    else:
        for finding in findings:
            _print(finding)
    return 0 if all(finding.ok for finding in findings) else 1


def _print(finding: Finding) -> None:
    if finding.ok:
        say(f"ok    {finding.check}: {finding.detail}")
    else:
        say(f"FAIL  {finding.check}: {finding.detail}", "bold red")
        for line in finding.console or ():
            say(f"      console: {line}")
        say(f"      {finding.remedy}")


class _Doctor:
    def __init__(self) -> None:
        self._settings = load_settings()
        self._client, self._aws = wiring.kube_client(self._settings), Aws(self._settings.region)
        self._cloud = wiring.cloud(self._settings)
        self._store = RedisStore(wiring.keyspace(self._settings))
        self._findings: list[Finding] = []
        self._classes: list[Source] = []
        self._resolved: dict[str, tuple[NodeClass, ResolvedNodeClass]] = {}

    def examine(self) -> list[Finding]:
        if self._check(
            "Redis", self._redis, "Set redisUrl and redisPassword, and give Redis `maxmemory-policy noeviction`."
        ):
            self._check(
                "Watcher", self._watcher, "Start `tidepack watcher`; its log says what it cannot list or reach."
            )
        if self._check(
            "RBAC", self._rbac, "Run this in a launch worker's pod or as an admin; upgrade the chart to get its rules."
        ):
            self._check("CRDs", self._crds, "Run `tidepack crds --apply`.")
            if self._settings.deletion_costs:
                remedy = "Set it as settings.deletionCosts in the chart's values, which then grants that."
                self._check("Deletion costs", self._deletion_costs, remedy)
            self._check_essentials()
            if self._settings.binding == "direct":
                self._check("VPC CNI", self._cni, cni.CORDON_REMEDY)
        remedy = "Give the launch workers a role by IRSA or Pod Identity, and set the region."
        if self._check("AWS credentials", lambda: checks.caller(self._aws), remedy):
            for source in self._classes:
                self._check_class(source)
            if self._settings.read_quotas:
                self._check("Quotas", partial(supply.check_quotas, self._cloud), supply.QUOTA_REMEDY)
            self._check("EC2 permissions", self._permissions, _ATTACH_POLICY)
            self._check(
                "Prices", self._prices, f"{_ATTACH_POLICY} Where there is no Pricing API, set or correct priceFile."
            )
            if self._settings.interruption_queue:
                self._check(
                    "Interruption queue", self._queue, f"Set interruptionQueue to the queue's name. {_ATTACH_POLICY}"
                )
        return self._findings

    def _check(self, name: str, check: Callable[[], str], remedy: str) -> bool:
        """Records the finding, and returns whether the check passed."""
        try:
            self._findings.append(Finding(name, True, check(), ""))
        except (OutageError, InputError) as error:
            self._findings.append(Finding(name, False, str(error), remedy))
        return self._findings[-1].ok

    def _check_class(self, source: Source) -> None:
        name = decode(source, Object).metadata.name
        remedy = f"Correct the class. If a call was denied: {_ATTACH_POLICY}"
        if self._check(f"{_NODE_CLASS} {name}", partial(self._node_class, source), remedy):
            subnets = partial(supply.check_subnets, self._cloud, self._resolved[name][1])
            self._check(f"Subnets of {name}", subnets, supply.SUBNET_REMEDY)
            if self._resolved[name][0].spec.capacity_reservation_selector_terms:
                check = partial(
                    capacity_reservations.check_reservations, self._cloud, *self._resolved[name], time.time()
                )
                remedy = f"{capacity_reservations.REMEDY} If the call was denied: {_ATTACH_POLICY}"
                self._check(f"Capacity reservations of {name}", check, remedy)
            remedy = f"{_ATTACH_POLICY} It lets tidepack pass only its own node role."
            self._check(f"{_LAUNCH_PERMISSIONS} {name}", partial(self._launch_permissions, name), remedy)
            self._check(f"{_ACCESS_ENTRY} {name}", partial(self._access_entry, name), remedies.ACCESS_ENTRY)

    def _check_essentials(self) -> None:
        essentials = Essentials(self._client)
        remedy = "Give its pods a required node affinity for nodes without the label karpenter.sh/nodepool."
        self._check("Own pods", partial(essentials.own_pods, self._settings.namespace), remedy)
        for name, selector in ADD_ONS.items():
            self._check(name, partial(essentials.add_on, selector), remedy)

    def _cni(self) -> str:
        if (network := KubeCluster(self._client).pod_network()) is None:
            return f"no pod has the label {cni.SELECTOR}"
        if not network.serves_cordoned_nodes:
            raise OutageError(cni.CORDONS_UNSERVED)
        return "it gives addresses on cordoned nodes"

    def _redis(self) -> str:
        with self._store.keys.reaching() as client:
            info = client.info()
        version, policy = str(info["redis_version"]), info.get("maxmemory_policy", "noeviction")
        if tuple(map(int, version.split(".")[:2])) < (6, 2) or info.get("cluster_enabled"):
            raise OutageError(f"version {version}; 6.2 or later is needed, without cluster mode")
        if policy != "noeviction":
            raise OutageError(f"maxmemory-policy is {policy}, so it may silently drop records")
        return f"version {version}, {info['used_memory_human']} in use"

    def _watcher(self) -> str:
        if not self._store.trusted_epoch():
            raise OutageError("no watcher is keeping the mirror current")
        return "the mirror is current"

    def _rbac(self) -> str:
        # A pod has only one service account. The watcher's permissions are covered by the Watcher check.
        self._require(permissions.ROLES["launch"] + (permissions.SURGE if self._settings.surge else []))
        return "this account may do all that a launch worker does"

    def _deletion_costs(self) -> str:
        self._require(permissions.DELETION_COSTS)
        return "this account may get and patch pods"

    def _require(self, needed: list[permissions.Permission]) -> None:
        if missing := list(permissions.denied(self._client, needed, self._settings.namespace)):
            raise OutageError(f"this account may not {', '.join(map(str, missing))}")

    def _crds(self) -> str:
        # Discovery is asked, since a launch worker may not list every kind.
        served = served_plurals(self._client, OURS)
        listed = (kind for kind in (Kind.POOL, Kind.NODE_CLASS, Kind.NODE_CLAIM) if RESOURCES[kind].plural in served)
        found = {kind: list(self._client.items(RESOURCES[kind].path())) for kind in listed}
        self._classes = list(found.get(Kind.NODE_CLASS, ()))
        plurals = (definition["spec"]["names"]["plural"] for definition in definitions())
        if missing := [plural for plural in plurals if plural not in served]:
            raise OutageError(f"not installed in {OURS}: {', '.join(missing)}")
        return ", ".join(f"{RESOURCES[kind].plural} {len(items)}" for kind, items in found.items())

    def _node_class(self, source: Source) -> str:
        # This makes the class's instance profile if no worker has yet, since iam:PassRole cannot be tried without one.
        node_class = read_node_class(source)
        resolved = self._cloud.resolve(node_class, read_only=self._settings.dry_run)
        if resolved.problem:
            raise OutageError(resolved.problem)
        if not any(subnet.free_addresses for subnet in resolved.subnets):
            raise OutageError(f"every subnet is full: {', '.join(subnet.id for subnet in resolved.subnets)}")
        self._resolved[node_class.name] = node_class, resolved
        found = {"subnet": resolved.subnets, "security group": resolved.security_groups, "image": resolved.images}
        return ", ".join(counted(len(items), noun) for noun, items in found.items())

    def _launch_permissions(self, name: str) -> str:
        cluster, launcher = self._settings.cluster_name, None if self._settings.dry_run else self._cloud
        node_class, resolved = self._resolved[name]
        network = self._cloud.resolve_network(node_class)
        return _verdict(checks.launch_permissions(self._aws, cluster, node_class, resolved, network, launcher))

    def _access_entry(self, name: str) -> str:
        cluster, spec = self._settings.cluster_name, self._resolved[name][0].spec
        if not (role := profiles.role_arn(self._aws, cluster, spec)):
            return "not checked, since only IAM knows the role" if spec.instance_profile else "not checked in a dry run"
        try:
            access = joining.access_of(self._aws, cluster, role)
        except AwsError as error:
            return f"not checked: {error}"
        if access in (Access.MISSING, Access.WRONG_TYPE):
            raise OutageError(access.describe(role))
        return access.describe(role)

    def _permissions(self) -> str:
        if not self._settings.cluster_name:
            raise InputError("clusterName is not set")
        return _verdict(checks.account_permissions(self._aws, self._settings.cluster_name))

    def _prices(self) -> str:
        if self._settings.price_file:
            return f"{counted(len(read_prices(self._settings.price_file)), 'type')} in {self._settings.price_file}"
        try:
            self._aws.call("pricing", "get_products", ServiceCode="AmazonEC2", MaxResults=1)
        except BusyError as error:  # a private cluster has no route to it
            return f"the Pricing API does not answer ({error}), so the shipped prices stand in; priceFile corrects them"
        return "the Pricing API answers"

    def _queue(self) -> str:
        return str(self._aws.call("sqs", "get_queue_url", QueueName=self._settings.interruption_queue)["QueueUrl"])


def _verdict(runs: checks.DryRuns) -> str:
    if runs.denied:
        raise OutageError("; ".join([f"denied: {', '.join(runs.denied)}", *runs.caveats]))
    return "; ".join(["no dry run was denied", *runs.caveats])
