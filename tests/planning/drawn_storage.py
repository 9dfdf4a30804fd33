"""The volumes of a random cluster: one of each kind that the scheduler binds in its own way."""

from benchmarks.workloads import HOST, ZONE, ZONES
from tests.planning import support, volumes
from tests.planning.support import EBS_ZONE

KINDS = (
    "",
    "bound",
    "unbound",
    "shared",
    "one node",
    "one pod",
    "static",
    "selected",
    "default",
    "ephemeral",
    "tracked",
)


class DrawnStorage:
    def __init__(self, draw, nodes):
        self._draw, self._nodes, self._objects = draw, nodes, draw.objects
        self._disks, self._static, self._tracked = (f"{draw.tag}-{name}" for name in ("disks", "static", "tracked"))
        zones = draw.some(ZONES) if draw.chance(0.5) else ()
        disks = support.storage_class(self._disks, *zones, key=draw.choice((ZONE, EBS_ZONE)))
        self._objects.append(volumes.annotated(disks, {volumes.DEFAULT_CLASS: "true"}))
        self._made = set()

    def for_app(self, app, namespace):
        """Returns a function from a pod's name and its node, if it runs, to its volumes. It adds what they need."""
        kind = self._draw.choice(KINDS)
        if not kind:
            return lambda name, on: []
        if mode := {"shared": "ReadWriteMany", "one node": "ReadWriteOnce", "one pod": "ReadWriteOncePod"}.get(kind):
            if kind == "one node" and not self._nodes and self._draw.chance(0.5):
                self._objects.append(support.claim(app, self._disks, namespace=namespace))
            else:
                self._objects += support.bound_claim(app, *self._draw.some(ZONES), mode=mode, namespace=namespace)
            return lambda name, on: support.mounts(app)
        storage_class = self._class_for(self._draw.choice(("", "static", "tracked")) if kind == "ephemeral" else kind)
        return lambda name, on: self._own_volume(kind, storage_class, name, namespace, on)

    def _own_volume(self, kind, storage_class, name, namespace, on):
        draw, claim = self._draw, f"{name}-scratch" if kind == "ephemeral" else name
        if on or kind == "bound":
            bound = support.bound_claim(
                claim, draw.choice(ZONES), key=draw.choice((ZONE, EBS_ZONE)), namespace=namespace
            )
            if kind == "ephemeral":
                bound[0]["spec"]["storageClassName"] = bound[1]["spec"]["storageClassName"] = storage_class
            self._objects += bound
        elif kind == "default":
            self._objects.append(volumes.claim_of_default_class(claim, namespace=namespace))
        elif kind != "ephemeral":
            selected = {volumes.SELECTED_NODE: draw.choice([*self._nodes, "gone"])} if kind == "selected" else {}
            self._objects.append(volumes.annotated(support.claim(claim, storage_class, namespace=namespace), selected))
        return volumes.ephemeral(storage_class) if kind == "ephemeral" else support.mounts(claim)

    def _class_for(self, kind):
        if kind not in ("static", "tracked"):
            return self._disks
        if kind not in self._made:
            self._made.add(kind)
            self._objects += self._free_volumes() if kind == "static" else self._capacities()
        return self._static if kind == "static" else self._tracked

    def _free_volumes(self):
        draw = self._draw
        key, places = (HOST, self._nodes) if self._nodes and draw.chance(0.4) else (ZONE, ZONES)
        yield volumes.static_class(self._static)
        for number in range(draw.randint(0, 6)):
            size = draw.choice(("1Gi", "1Gi", "1Gi", "100Mi"))
            yield volumes.free_volume(f"{self._static}-{number}", self._static, draw.choice(places), key=key, size=size)

    def _capacities(self):
        driver = f"{self._tracked}.example.com"
        yield support.storage_class(self._tracked, driver=driver)
        yield volumes.csi_driver(driver, storageCapacity=True)
        for zone in self._draw.some(ZONES, 3):
            size = self._draw.choice(("100Mi", "1Gi", "1Ti"))
            yield volumes.capacity_report(self._tracked, zone, size, namespace=self._draw.namespaces[0])
