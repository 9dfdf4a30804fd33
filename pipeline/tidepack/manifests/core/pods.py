"""Pods, DaemonSets, LimitRanges and PodDisruptionBudgets."""

import math
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from tidepack.manifests.common import (
    Expression,
    LabelSelector,
    Object,
    Source,
    Wire,
    at,
    decode,
    duration,
    label_selector,
    node_term,
    timestamp,
    within,
)
from tidepack.manifests.core.gangs import gang_labels
from tidepack.manifests.core.podspec import Affinity, PodAffinity, PodObject, PodSpec, PodTerm, SpreadConstraint
from tidepack.manifests.core.requests import NO_DEFAULTS, ContainerDefaults, container_sizes, pod_requests
from tidepack.manifests.core.surge import read_detachment
from tidepack.model import labels as keys
from tidepack.model.arrivals import DAEMON_SET_REVISION
from tidepack.model.base import InputError
from tidepack.model.pods import AffinityTerm, HostPort, Pod, PodDisruptionBudget, PodSelector, PodShape, Spread
from tidepack.model.requirements import NOTHING, Clause, Requirement, Term, term
from tidepack.model.resources import Quantity, Resources, parse_resources
from tidepack.model.taints import DAEMON_TOLERATIONS, NO_SCHEDULE, Toleration

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_NO_AFFINITY = Affinity()
_HAS_EBS_ZONE = Requirement.of(keys.EBS_ZONE, "Exists")
_SIZED_BY_VPA = "vpaUpdates"  # an annotation from the Vertical Pod Autoscaler's admission webhook
_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
_NO_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect=NO_SCHEDULE)


def read_pod(source: Source) -> Pod | None:
    return to_pod(decode(source, PodObject))


def to_pod(pod: PodObject, defaults: ContainerDefaults = NO_DEFAULTS) -> Pod | None:
    """None for a pod that has finished."""
    if pod.status.phase in ("Succeeded", "Failed"):
        return None
    meta, spec = pod.metadata, pod.spec
    conditions = {condition.type: condition for condition in pod.status.conditions}
    scheduled, ready = conditions.get("PodScheduled"), conditions.get("Ready")
    detached = read_detachment(meta)
    owner = f"ReplicaSet/{detached.replica_set}" if detached else meta.controller
    with within("spec"):
        shape = to_shape(pod, meta.namespace, owner, defaults)
    cost, our_cost = meta.annotations.get(keys.DELETION_COST), meta.annotations.get(keys.OUR_DELETION_COST)
    users_cost = cost is not None and cost != our_cost
    return Pod(
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        name=meta.name,
        shape=shape,
        node=spec.node_name,
        nominated="" if spec.node_name else pod.status.nominated_node_name,
        volume_claims=pvc_names(spec, meta.name),
        created=timestamp(meta.creation_timestamp),
        scheduled=timestamp(scheduled.last_transition_time) if scheduled and spec.node_name else 0,
        deleted=timestamp(meta.deletion_timestamp),
        grace=spec.termination_grace_period_seconds,
        unschedulable=scheduled is not None and scheduled.reason == "Unschedulable" and not spec.node_name,
        gated=bool(spec.scheduling_gates),
        running=pod.status.phase == "Running",
        ready=ready is not None and ready.status == "True",
        bound_by_us=keys.BOUND_BY in meta.annotations,
        protected_until=_protected_until(pod) if meta.annotations else 0,
        deletion_cost=_deletion_cost(cost) if users_cost else 0,
        # Before Kubernetes 1.33 pods have no generation, and are not resized in place either.
        generation=meta.generation or int(_SIZED_BY_VPA in meta.annotations),
        containers=container_sizes(spec) if len(spec.containers) > 1 or spec.init_containers or spec.overhead else (),
        has_users_deletion_cost=users_cost,
        our_deletion_cost=_deletion_cost(our_cost),
        restart_price=read_restart_price(meta.annotations.get(keys.RESTART_PRICE)),
        finite=spec.finite,
        detached=detached,
    )


def to_shape(pod: PodObject, namespace: str, owner: str, defaults: ContainerDefaults = NO_DEFAULTS) -> PodShape:
    spec, gang = pod.spec, gang_labels(pod.metadata, namespace)
    shape = PodShape(
        namespace=namespace,
        requests=pod_requests(pod, defaults),
        owner=owner,
        labels=pod.metadata.labels | gang if gang else pod.metadata.labels,
        tolerations=tuple(spec.tolerations),
        host_ports=tuple(_host_ports(spec)),
        priority=SYSTEM_PRIORITIES.get(spec.priority_class_name, 0) if spec.priority is None else spec.priority,
        other_scheduler=spec.scheduler_name not in ("", "default-scheduler"),
        device_claims=bool(spec.resource_claims),
    )
    if spec.node_selector or spec.os or spec.topology_spread_constraints or spec.affinity != _NO_AFFINITY:
        shape = _with_rules(shape, pod)
    return shape.changed()


def _with_rules(shape: PodShape, pod: PodObject) -> PodShape:
    spec, namespace, labels = pod.spec, shape.namespace, shape.labels
    nodes = spec.affinity.node_affinity
    # A DaemonSet's pod names its own node, which would give each of them a shape of its own.
    pinned_daemon = shape.is_daemon and pod.metadata.controller
    with at("affinity.nodeAffinity"):
        node_affinity = () if pinned_daemon else tuple(_node_affinity(spec))
        preferred = sorted(nodes.preferred, key=lambda preference: -preference.weight) if nodes else []
        terms = tuple(node_term(p.preference.match_expressions + p.preference.match_fields) for p in preferred)
    with at("topologySpreadConstraints"):
        spreads = tuple(_spread(constraint, namespace, labels) for constraint in spec.topology_spread_constraints)
    with at("affinity.podAffinity"):
        affinity = _affinity(spec.affinity.pod_affinity, namespace, labels)
    with at("affinity.podAntiAffinity"):
        anti = _affinity(spec.affinity.pod_anti_affinity, namespace, labels)
    return replace(
        shape,
        node_affinity=node_affinity,
        preferred_nodes=terms,
        spreads=spreads,
        affinity=affinity,
        anti_affinity=anti,
    )


def pvc_names(spec: PodSpec, pod_name: str) -> tuple[str, ...]:
    if not spec.volumes:
        return ()
    names = [volume.persistent_volume_claim.claim_name for volume in spec.volumes if volume.persistent_volume_claim]
    names += [f"{pod_name}-{volume.name}" for volume in spec.volumes if volume.ephemeral]
    return tuple(dict.fromkeys(names))


def _node_affinity(spec: PodSpec) -> Iterator[Clause]:
    if spec.node_selector:
        yield (_required_term([Expression(key, values=[value]) for key, value in spec.node_selector.items()]),)
    # The scheduler ignores `os`, but a kubelet rejects a pod for another one. Every node that we launch runs Linux.
    if spec.os and spec.os.name not in ("", "linux"):
        yield (node_term([Expression(keys.OS, values=[spec.os.name])]),)
    if spec.affinity.node_affinity and (required := spec.affinity.node_affinity.required):
        yield tuple(_required_term(t.match_expressions + t.match_fields) for t in required.node_selector_terms)


def _required_term(expressions: list[Expression]) -> Term:
    """The EBS driver's label is planned as the zone. But it comes late or never, so the node must also have it."""
    found = node_term(expressions)
    if found != NOTHING and any(e.key == keys.EBS_ZONE and e.operator in ("In", "Exists") for e in expressions):
        return term((*found, _HAS_EBS_ZONE))
    return found


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    for container in spec.containers + [init for init in spec.init_containers if init.restart_policy == "Always"]:
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(number, port.protocol or "TCP", "" if port.host_ip == "0.0.0.0" else port.host_ip)


def _label_key_requirements(names: list[str], operator: str, labels: dict[str, str]) -> Term:
    return tuple(Requirement.of(key, operator, [labels[key]]) for key in names if key in labels)


def _spread(constraint: SpreadConstraint, namespace: str, labels: dict[str, str]) -> Spread:
    selector = term(
        label_selector(constraint.label_selector) + _label_key_requirements(constraint.match_label_keys, "In", labels)
    )
    return Spread(
        keys.canonical(constraint.topology_key),
        PodSelector(selector or NOTHING, frozenset((namespace,))),  # the scheduler counts no pod for an empty selector
        constraint.max_skew,
        constraint.min_domains,
        soft=constraint.when_unsatisfiable == "ScheduleAnyway",
        honor_affinity=constraint.node_affinity_policy == "Honor",
        honor_taints=constraint.node_taints_policy == "Honor",
    )


def _affinity(affinity: PodAffinity | None, namespace: str, labels: dict[str, str]) -> tuple[AffinityTerm, ...]:
    def read(rule: PodTerm, weight: int) -> AffinityTerm:
        own = _label_key_requirements(rule.match_label_keys, "In", labels) + _label_key_requirements(
            rule.mismatch_label_keys, "NotIn", labels
        )
        by_label = None if rule.namespace_selector is None else label_selector(rule.namespace_selector)
        by_name = frozenset(rule.namespaces or ([namespace] if by_label is None else []))
        selector = PodSelector(term(label_selector(rule.label_selector) + own), by_name, by_label)
        return AffinityTerm(keys.canonical(rule.topology_key), selector, weight)

    if affinity is None:
        return ()
    required = [read(rule, 0) for rule in affinity.required]
    return (*required, *(read(preference.pod_affinity_term, preference.weight) for preference in affinity.preferred))


def _protected_until(pod: PodObject) -> float:
    for key in keys.DO_NOT_DISRUPT:
        value = pod.metadata.annotations.get(key)
        if value == "true":
            return math.inf
        if value:
            with suppress(InputError):  # "false", like anything else that is not a duration, protects nothing
                # The kubelet stamps the start, and its clock may be slow. The API server stamps the others.
                bound = [c.last_transition_time for c in pod.status.conditions if c.type == "PodScheduled"]
                started = max(map(timestamp, (pod.status.start_time, pod.metadata.creation_timestamp, *bound)))
                return started + (duration(value) or 0)
    return 0


def _deletion_cost(text: str | None) -> int:
    return int(text) if text and text.removeprefix("-").isdecimal() and len(text) < 12 else 0


def read_restart_price(text: str | None) -> float | None:
    """A value that cannot be read is taken as infinite: its author meant to say something, so the node is kept."""
    if text is None:
        return None
    with suppress(ValueError):
        if (price := float(text.strip().removeprefix("$"))) >= 0:
            return price
    return math.inf


class _DaemonSetSpec(Wire):
    template: PodObject


class DaemonSetObject(Object, kw_only=True):
    spec: _DaemonSetSpec


def read_daemon_set(source: Source, defaults: ContainerDefaults = NO_DEFAULTS) -> PodShape:
    return to_daemon(decode(source, DaemonSetObject), defaults)


def to_daemon(daemon: DaemonSetObject, defaults: ContainerDefaults) -> PodShape:
    template = daemon.spec.template
    shape = to_shape(template, daemon.metadata.namespace, f"DaemonSet/{daemon.metadata.name}", defaults)
    added = (*DAEMON_TOLERATIONS, _NO_NETWORK) if template.spec.host_network else DAEMON_TOLERATIONS
    revision = daemon.metadata.annotations.get(_TEMPLATE_GENERATION)
    labels = shape.labels | ({DAEMON_SET_REVISION: revision} if revision else {})
    return shape.changed(tolerations=shape.tolerations + added, labels=labels)


class _LimitRangeItem(Wire):
    type: str = ""
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire):
    limits: list[_LimitRangeItem] = []


class _LimitRange(Object, kw_only=True):
    spec: _LimitRangeSpec


def read_limit_range(source: Source) -> ContainerDefaults:
    requests: Resources = {}
    limits: Resources = {}
    for index, item in enumerate(decode(source, _LimitRange).spec.limits):
        if item.type == "Container":
            with within(f"spec.limits[{index}]"):
                own = parse_resources(item.max, "max") | parse_resources(item.default, "default")
                limits |= own
                requests |= (
                    parse_resources(item.min, "min") | own | parse_resources(item.default_request, "defaultRequest")
                )
    return ContainerDefaults(requests, limits)


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""
    max_unavailable: str | int | None = None
    min_available: str | int | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class _Budget(Object, kw_only=True):
    spec: _BudgetSpec
    status: _BudgetStatus | None = None


def read_disruption_budget(source: Source) -> PodDisruptionBudget:
    budget = decode(source, _Budget)
    spec = budget.spec
    # A hand-written manifest has no status. Such a PDB blocks only if it could never allow an eviction.
    never = spec.max_unavailable in (0, "0", "0%") or spec.min_available == "100%"
    assumed_allowed = 0 if never else 1
    # Under the default policy, the Eviction API lets an unready pod go while the others are enough.
    healthy = budget.status is not None and budget.status.current_healthy >= budget.status.desired_healthy > 0
    return PodDisruptionBudget(
        budget.metadata.namespace,
        budget.metadata.name,
        label_selector(spec.selector),
        budget.status.disruptions_allowed if budget.status else assumed_allowed,
        evicts_unhealthy=healthy or spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        short=budget.status is not None and budget.status.current_healthy < budget.status.desired_healthy,
    )
