"""What the API server would add to a new pod: LimitRange defaults, its priority and its runtime's overhead."""

from msgspec import field

from tidepack.manifests.common import Object, Wire
from tidepack.manifests.core.pods import SYSTEM_PRIORITIES
from tidepack.manifests.core.podspec import Int32, PodSpec
from tidepack.manifests.core.requests import NO_DEFAULTS, ContainerDefaults
from tidepack.model.resources import MEMORY, MIB, Quantity, parse_amount, parse_resources
from tidepack.model.taints import Toleration


class PriorityClass(Object):
    value: Int32 = 0
    global_default: bool = False


class _Overhead(Wire):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Object):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class Admission:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._defaults: dict[str, ContainerDefaults] = {}
        self._priorities = dict(SYSTEM_PRIORITIES)  # the default is under the empty name
        self._runtimes: dict[str, RuntimeClass] = {}

    def add_limit_range(self, namespace: str, added: ContainerDefaults) -> None:
        """A LimitRange fills in only what the earlier ones of its namespace left unset."""
        known = self.defaults(namespace)
        self._defaults[namespace] = ContainerDefaults(added.requests | known.requests, added.limits | known.limits)

    def add_priority_class(self, priority: PriorityClass) -> None:
        self._priorities[priority.metadata.name] = priority.value
        if priority.global_default:  # of several defaults, the lowest counts
            self._priorities[""] = min(priority.value, self._priorities.get("", priority.value))

    def add_runtime_class(self, runtime: RuntimeClass) -> None:
        parse_resources(runtime.overhead.pod_fixed, "overhead.podFixed")
        self._runtimes[runtime.metadata.name] = runtime

    def defaults(self, namespace: str) -> ContainerDefaults:
        return self._defaults.get(namespace, NO_DEFAULTS)

    def admit(self, spec: PodSpec) -> None:
        priority, runtime = spec.priority_class_name, spec.runtime_class_name
        if spec.priority is None:
            if priority and priority not in self._priorities:
                self._warnings.append(f"PriorityClass {priority} is not given; assuming priority 0.")
                self._priorities[priority] = 0
            spec.priority = self._priorities.get(priority)
        if runtime:
            if runtime not in self._runtimes:
                self._warnings.append(f"RuntimeClass {runtime} is not given; assuming that it adds no overhead.")
            found = self._runtimes.setdefault(runtime, RuntimeClass())
            spec.overhead = spec.overhead or found.overhead.pod_fixed
            spec.node_selector = found.scheduling.node_selector | spec.node_selector
            spec.tolerations = spec.tolerations + found.scheduling.tolerations

    def check_units(self, spec: PodSpec, place: str) -> None:
        """Warns of memory such as `512m` or `512`. Only amounts under 1Mi, as 1.2Gi is stored as 1288490188800m."""
        for container in spec.containers + spec.init_containers:
            memory = container.resources.requests.get(MEMORY) or container.resources.limits.get(MEMORY)
            if (
                memory
                and 0 < parse_amount(MEMORY, memory) < MIB
                and (number := str(memory).removesuffix("m")).replace(".", "").isdigit()
            ):
                unit = "bytes" if number == str(memory) else "thousandths of a byte"
                self._warnings.append(f"{place}: memory: {memory} is in {unit}; did you mean {number}Mi?")
