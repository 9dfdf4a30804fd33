"""Small scenarios, and a cluster without an autoscaler."""

from benchmarks import workloads
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.simulation.apiserver.pods import is_active, is_ready, labels_of, node_of
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.reader import prepare
from tidepack.simulation.run import Simulation
from tidepack.simulation.scenario import Scenario, Timings
from tidepack.stages.settings import PipelineSettings

CATALOG = make_catalog([kind for kind in read_catalog(None).types if kind.name in ("m5.large", "m5.xlarge")])


def simulation(objects, events=(), seconds=300, *, timings=None, catalog=CATALOG, settings=None, **options):
    """It has the pool `general`, unless the objects have a pool."""
    pools = [] if any(made["kind"] == "NodePool" for made in objects) else [workloads.pool()]
    objects = (*pools, workloads.node_class(), *objects)
    scenario = Scenario(seconds, objects=objects, events=tuple(events), timings=Timings(**timings or {}))
    return Simulation(prepare(scenario, "test").scenario, catalog, settings or PipelineSettings(), **options)


def played(*args, **options):
    made = simulation(*args, **options)
    made.run()
    return made


def cluster(*objects, **timings):
    made = SimulatedCluster(VirtualClock(), CATALOG, Timings(**timings))
    made.load(objects)
    made.clock.run(2)
    return made


def node(name, cpu="8", memory="32Gi", *, zone="us-east-1a", labels=None, taints=()):
    labels = {workloads.HOST: name, workloads.ZONE: zone, **(labels or {})}
    resources = {"cpu": cpu, "memory": memory, "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": list(taints)},
        "status": {"capacity": resources, "allocatable": resources},
    }


def pdb(app, **spec):
    spec["selector"] = {"matchLabels": {"app": app}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


def job(name, cpu="100m", **spec):
    template = workloads.template(name, cpu, restartPolicy="Never")
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template, **spec}}


def stateful_set(name, replicas, *args, **options):
    made = workloads.deployment(name, replicas, *args, **options) | {"kind": "StatefulSet"}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]
    return made


def pods(made, app):
    return [pod for pod in made.api.pods.items.values() if labels_of(pod).get("app") == app]


def ready(made, app):
    return [pod for pod in pods(made, app) if is_active(pod) and is_ready(pod)]


def nodes_of(made, app):
    return sorted(node_of(pod) for pod in pods(made, app))
