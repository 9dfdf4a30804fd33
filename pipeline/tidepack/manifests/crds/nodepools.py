"""NodePools."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from cronsim import CronSim, CronSimError
from msgspec import Meta
from msgspec.structs import replace

from tidepack.manifests.common import Object, Source, at, decode, duration
from tidepack.manifests.crds.migrations import read_pool_migration
from tidepack.manifests.crds.strict import as_document, check_resource_names, read_spec
from tidepack.model import labels as keys
from tidepack.model.base import InputError, Strict, digest
from tidepack.model.nodepools import Budget, NodePool, StaticSize
from tidepack.model.requirements import Requirement, equal_to, term
from tidepack.model.resources import CPU, MEMORY, NODES, PODS, PRICE, STORAGE, Quantity, parse_resources
from tidepack.model.taints import Taint

_CRON_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
SAME_MODE = "cannot be added to a pool or removed from it; make a new pool"
_MAX_REPLICAS = 5000  # as many nodes as Kubernetes supports in a cluster
_SET_BY_US = (keys.HOSTNAME, keys.POOL, keys.NODE_CLASS, keys.REGISTERED, keys.INITIALIZED, keys.CLAIM)


class RequirementSpec(Strict, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str, ...] = ()
    min_values: Annotated[int, Meta(ge=1, le=50)] | None = None


class TaintSpec(Strict, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class NodeClassRef(Strict, frozen=True):
    name: str
    group: Literal["tidepack.dev", "karpenter.k8s.aws"] | None = None
    kind: Literal["EC2NodeClass"] | None = None


class TemplateSpec(Strict, frozen=True):
    node_class_ref: NodeClassRef
    requirements: Annotated[tuple[RequirementSpec, ...], Meta(max_length=100)] = ()
    taints: tuple[TaintSpec, ...] = ()
    startup_taints: tuple[TaintSpec, ...] = ()
    expire_after: str = "720h"
    termination_grace_period: str | None = None


class TemplateMetadata(Strict, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Template(Strict, frozen=True):
    spec: TemplateSpec
    metadata: TemplateMetadata = TemplateMetadata()


class BudgetSpec(Strict, frozen=True):
    nodes: str | int
    reasons: tuple[Literal["Empty", "Underutilized", "Drifted"], ...] = ()
    schedule: str = ""
    duration: str = ""


class DisruptionSpec(Strict, frozen=True):
    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"] = "WhenEmptyOrUnderutilized"
    consolidate_after: str = "0s"
    budgets: Annotated[tuple[BudgetSpec, ...], Meta(max_length=50)] = (BudgetSpec("10%"),)


class PoolSpec(Strict, frozen=True):
    template: Template
    replicas: Annotated[int, Meta(ge=0, le=_MAX_REPLICAS)] | None = None
    weight: Annotated[int, Meta(ge=0, le=100)] = 0
    limits: dict[str, Quantity] = {}
    disruption: DisruptionSpec = DisruptionSpec()


def read_pool(source: Source, dropped: list[str] | None = None) -> NodePool:
    document = as_document(source)
    meta, spec = decode(document, Object).metadata, read_spec(document, PoolSpec, dropped)
    node, node_meta = spec.template.spec, spec.template.metadata
    if not meta.name or not keys.is_value(meta.name):
        raise InputError("metadata.name: it becomes a label, so it must be at most 63 letters, digits, '-' and '.'")
    labels = {keys.canonical(key): value for key, value in node_meta.labels.items()}
    with at("spec.template.metadata.labels"):
        for key, value in labels.items():
            _check_label(key, [value])
    requirements = list(equal_to({key: value for key, value in labels.items() if keys.is_well_known(key)}))
    for index, rule in enumerate(node.requirements):
        with at(f"spec.template.spec.requirements[{index}]"):
            requirements.append(_requirement(rule, labels))
    with at("spec.template.spec.expireAfter"):
        expire_after = duration(node.expire_after)
    with at("spec.template.spec.terminationGracePeriod"):
        grace = duration(node.termination_grace_period or "Never")
    with at("spec.disruption.consolidateAfter"):
        consolidate_after = duration(spec.disruption.consolidate_after)
    if dropped is None:  # a limit on a misspelt resource would limit nothing
        check_resource_names(spec.limits, (CPU, MEMORY, STORAGE, PODS, NODES, PRICE), "spec.limits")
    taints, startup_taints = _taints(node.taints, "taints"), _taints(node.startup_taints, "startupTaints")
    # The template's hash uses plain values only, so that a release which adds a field does not drift every node.
    hashed = [labels, node_meta.annotations, sorted(map(str, taints)), sorted(map(str, startup_taints))]
    limits, migration = parse_resources(spec.limits, "spec.limits"), read_pool_migration(document)
    pool = NodePool(
        name=meta.name,
        node_class=node.node_class_ref.name,
        uid=meta.uid,
        weight=spec.weight,
        requirements=term(requirements),
        min_values=_min_values(node.requirements),
        labels={key: value for key, value in labels.items() if not keys.is_well_known(key)},
        annotations=node_meta.annotations,
        taints=taints,
        startup_taints=startup_taints,
        limits=limits,
        expire_after=expire_after,
        termination_grace=grace,
        consolidation_policy=spec.disruption.consolidation_policy,
        consolidate_after=consolidate_after,
        budgets=tuple(_budget(budget, index) for index, budget in enumerate(spec.disruption.budgets)),
        template_hash=digest([*hashed, node.node_class_ref.name, grace]),
        deleting=meta.deletion_timestamp is not None,
        surge=(node_meta.annotations | meta.annotations).get(keys.SURGE),
        baseline=meta.annotations.get(f"{keys.GROUP}/baseline", "")[:2000],
        migration=migration,
    )
    if spec.replicas is not None:
        return _as_static(pool, spec.replicas, has_weight=document["spec"].get("weight") is not None)
    if migration and migration.running and migration.running.closes_pool:
        return replace(pool, limits=limits | {NODES: 0})
    return pool


def _as_static(pool: NodePool, replicas: int, *, has_weight: bool) -> NodePool:
    if has_weight:
        raise InputError("spec.weight: a pool with spec.replicas has no weight, as no node is bought in it for a pod")
    if other := min(pool.limits.keys() - {NODES}, default=None):
        raise InputError(f"spec.limits.{other[:80]}: a pool with spec.replicas can limit only nodes")
    return replace(
        pool,
        static=StaticSize(replicas, pool.limits),
        limits={NODES: 0},
        consolidate_after=None,
        # The first release would remove a drifted node without launching another.
        budgets=(*pool.budgets, Budget(0, only_for_first_release=True)),
    )


def check_same_mode(old: NodePool, new: NodePool) -> None:
    """In a cluster, the CRD has this rule."""
    if (old.static is None) != (new.static is None):
        raise InputError(f"spec.replicas {SAME_MODE}")


def _min_values(rules: tuple[RequirementSpec, ...]) -> dict[str, int]:
    """Every requirement must hold, so the largest of a key's `minValues` counts."""
    found: dict[str, int] = {}
    for rule in rules:
        if rule.min_values:
            key = keys.canonical(rule.key)
            found[key] = max(rule.min_values, found.get(key, 0))
    return found


def _check_label(key: str, values: list[str]) -> None:
    if not keys.is_key(key):
        raise InputError(f"{key[:80]!r} is not a label key")
    if key in _SET_BY_US:
        raise InputError(f"{key} is set by tidepack")
    for value in values:
        if not keys.is_value(value):
            raise InputError(f"{value[:80]!r} is not a valid value for {key}")


def _requirement(rule: RequirementSpec, labels: dict[str, str]) -> Requirement:
    key = keys.canonical(rule.key)
    _check_label(key, list(rule.values) if rule.operator in ("In", "NotIn") else [])
    if rule.operator == "In" and len(set(rule.values)) < (rule.min_values or 1):
        raise InputError(f"In on {key} needs at least {rule.min_values or 1} value(s)")
    requirement = Requirement.of(key, rule.operator, rule.values)
    if key in labels and not requirement.allows(labels[key]):
        raise InputError(f"{requirement} contradicts the template's label {key}={labels[key]}")
    return requirement


def _taints(taints: tuple[TaintSpec, ...], field: str) -> tuple[Taint, ...]:
    for index, taint in enumerate(taints):
        with at(f"spec.template.spec.{field}[{index}]"):
            _check_label(taint.key, [taint.value])
    return tuple(Taint(taint.key, taint.effect, taint.value) for taint in taints)


def cron_expression(schedule: str) -> str:
    """Karpenter's cron parser also takes macros, and `?` for `*` in any field."""
    return _CRON_MACROS.get(schedule, schedule).replace("?", "*")


def _budget(budget: BudgetSpec, index: int) -> Budget:
    with at(f"spec.disruption.budgets[{index}]"):
        nodes, percent = str(budget.nodes).removesuffix("%"), str(budget.nodes).endswith("%")
        if not nodes.isdecimal() or len(nodes) > 9 or (percent and int(nodes) > 100):
            raise InputError(f"nodes: {budget.nodes!r} is neither a count nor a percentage")
        if bool(budget.schedule) != bool(budget.duration):
            raise InputError("schedule and duration go together")
        if not budget.schedule:
            return Budget(int(nodes), percent, budget.reasons)
        schedule = cron_expression(budget.schedule)
        try:
            CronSim(schedule, datetime.fromtimestamp(0, UTC))
        except CronSimError as error:
            raise InputError(f"schedule: {budget.schedule!r} is not a cron expression ({error})") from None
        seconds = duration(budget.duration)
        if not seconds or seconds > 1e9:
            raise InputError(f"duration: {budget.duration!r} is not a length of time above zero and below 30 years")
        return Budget(int(nodes), percent, budget.reasons, schedule, seconds)
