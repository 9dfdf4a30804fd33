"""tidepack's real processes, where each instance that they launch boots a real kubelet."""

import base64
import os
import subprocess
import threading
import traceback

from tests.harness.api import ApiError
from tests.harness.control_plane import ControlPlane
from tests.harness.ec2 import REGION
from tests.harness.judge import NODES
from tests.harness.kubelet import Boot
from tests.harness.process import Child
from tests.harness.system import ROLES, ROOT, System
from tests.harness.tools import require
from tests.kubelet import nodeadm
from tests.kubelet.containment import HOST, TEMPORARY
from tests.kubelet.cri import Runtime
from tests.kubelet.guard import GUARD, POWERLESS
from tests.kubelet.hardware import Hardware

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


def machine_env():
    return {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), HOST: os.environ[HOST]}


class RestrictedPlane(ControlPlane):
    """As on EKS, a kubelet has only the rights of its own node."""

    def _spawn(self, name, *flags):
        if name == "kube-apiserver":
            self._certify("nodes", "/CN=nodes", "-addext", "keyUsage=keyCertSign")
            flags = [flag for flag in flags if not flag.startswith("--authorization-mode=")]
            flags += ["--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"]
            flags += ["--client-ca-file=nodes.crt"]
        return super()._spawn(name, *flags)

    def node_credentials(self, name):
        """The `user` of a kubeconfig."""
        self._certify(name, f"/O=system:nodes/CN=system:node:{name}", "-CA", "nodes.crt", "-CAkey", "nodes.key")
        return {"client-certificate": f"{self.directory / name}.crt", "client-key": f"{self.directory / name}.key"}

    def _certify(self, name, subject, *more):
        command = [require("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", subject, *more]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)


def _hardware(spec, instance):
    """With the least memory that tidepack expects of the type: 92.5% of the nominal size."""
    processor, memory_mib = spec["VCpuInfo"], spec["MemoryInfo"]["SizeInMiB"] * 925 // 1000
    (disk,) = instance.template["BlockDeviceMappings"]
    sizes = memory_mib * 2**20, disk["Ebs"]["VolumeSize"] * 2**30
    return Hardware(processor["DefaultVCpus"], processor["DefaultThreadsPerCore"], *sizes)


class Machine:
    """One instance, with its kubelet and its container runtime."""

    def __init__(self, system, instance):
        self.instance, self.name = instance, instance.private_dns_name
        self.directory = system.directory / instance.id
        self.directory.mkdir()
        self.registered = None  # the Node as the kubelet created it
        self.running_at_power_off = None
        self.crashed = False
        self.hardware = _hardware(system.aws.spec(instance.type), instance)
        self.runtime = Runtime(self.directory / "cri.sock")
        self._flags = nodeadm.configure(
            self.directory, instance, self.runtime.endpoint, system.plane.node_credentials(self.name)
        )

    def power_on(self):
        command = [*self.hardware.command(self.directory), *POWERLESS, *GUARD, require("kubelet"), *self._flags]
        self.kubelet = Child(command, self.directory / "kubelet.log", machine_env(), cwd="/")

    def log(self):
        return self.kubelet.log.read_text()

    def power_off(self):
        if self.running_at_power_off is None:
            running = self.runtime.running()
            self.kubelet.kill()
            self.runtime.stop()
            self.running_at_power_off = running


class Cluster(System):
    plane_type = RestrictedPlane

    def __init__(self, directory, aws):
        # Real kubelets take their time, and more so on a busy machine.
        super().__init__(directory, aws, roles={}, settings={"leaseSeconds": 30, "reservationSeconds": 30})
        self.machines = {}  # by node name
        self.faults = []

    def __enter__(self):
        super().__enter__()
        self.kubelets.behaviour = lambda instance: Boot(never_registers=True)  # the stand-in keeps out
        certificate = base64.b64encode((self.plane.directory / "tls.crt").read_bytes()).decode()
        self.aws.cluster |= {"endpoint": self.api.server, "certificateAuthority": {"data": certificate}}
        self._nodes = self.api.watch(NODES, self._on_node)
        self._closing = threading.Event()
        self._power = threading.Thread(target=self._follow_instances, daemon=True)
        self._power.start()
        for name, arguments in ROLES.items():
            self.start(name, *arguments)
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._power.join()
        self._nodes.stop()
        for machine in self.machines.values():
            machine.power_off()
        super().__exit__(*error)

    def env(self):
        return super().env() | {"TMPDIR": TEMPORARY}

    def check(self):
        """Fails at once if a machine could not be set up, or if one of our processes has ended by itself."""
        assert not self.faults, self.faults[0]
        assert not self.restarts, f"{self.restarts[0]} ended"

    def _follow_instances(self):
        try:
            while not self._closing.wait(0.05):
                for instance in self.aws.instances():
                    self._follow(instance)
        except BaseException:
            self.faults.append(traceback.format_exc())

    def _follow(self, instance):
        machine = self.machines.get(instance.private_dns_name)
        if machine is None:
            machine = self.machines[instance.private_dns_name] = Machine(self, instance)
            machine.power_on()
        elif instance.state != "running":
            machine.power_off()
        elif machine.kubelet.process.poll() is not None:
            machine.crashed = True

    def _on_node(self, change, node):
        """Plays the cloud controller."""
        machine = self.machines[node["metadata"]["name"]]
        machine.registered = machine.registered or node
        taints = node["spec"].get("taints", [])
        kept = [taint for taint in taints if taint["key"] != UNINITIALIZED]
        if change == "DELETED" or kept == taints:
            return
        labels = {
            "node.kubernetes.io/instance-type": machine.instance.type,
            "topology.kubernetes.io/zone": machine.instance.zone,
            "topology.kubernetes.io/region": REGION,
        }
        path, version = f"{NODES}/{machine.name}", node["metadata"]["resourceVersion"]
        try:
            self.api.patch(path, {"metadata": {"labels": labels, "resourceVersion": version}, "spec": {"taints": kept}})
        except ApiError as error:
            if error.status != 409:  # the newer version is on its way here
                raise
        else:
            addresses = [{"type": "InternalIP", "address": machine.instance.private_ip}]
            self.api.patch(f"{path}/status", {"status": {"addresses": addresses}})
