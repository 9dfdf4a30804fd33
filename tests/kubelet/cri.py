"""A container runtime that runs nothing. It speaks CRI on a unix socket, and remembers sandboxes and containers."""

import functools
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory

from tests.harness.tools import require

IMAGE = {"id": "sha256:" + "0" * 64, "size": 1}


@functools.cache
def _services():
    """The protocol as this very kubelet speaks it: Go compiles the descriptor of api.proto into the program."""
    program = Path(require("kubelet")).read_bytes()
    match = re.search(rb"\n.[\w./-]+/api\.proto\x12\nruntime\.v1.*?b\x06proto3", program, re.DOTALL)
    return descriptor_pool.DescriptorPool().AddSerializedFile(match[0]).services_by_name.values()


class Runtime:
    """Each CRI call is a method of the same name, on dictionaries. The other calls get an empty answer."""

    def __init__(self, socket):
        self.endpoint = f"unix://{socket}"
        self.sandboxes, self.containers = {}, {}
        self.cpus = {}  # pod name -> the CPU list that its container was created with
        self.grace = {}  # pod name -> the seconds that its container was given to stop
        self.may_exit = threading.Event()  # while this is clear, containers use up their grace period
        self.may_exit.set()
        self._server = grpc.server(ThreadPoolExecutor(32))
        for service in _services():
            handlers = {method.name: self._handler(method) for method in service.methods}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
        self._server.add_insecure_port(self.endpoint)
        self._server.start()

    def stop(self):
        self.may_exit.set()
        self._server.stop(0).wait()

    def running(self):
        """The names of the pods that have a running container."""
        return {_pod(found) for found in list(self.containers.values()) if found["state"] == "CONTAINER_RUNNING"}

    def _handler(self, method):
        request_type, reply_type = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        answer = getattr(self, method.name, lambda request: None)

        def handle(request, context):
            try:
                reply = answer(json_format.MessageToDict(request))
            except KeyError as error:
                context.abort(grpc.StatusCode.NOT_FOUND, f"{error} not found")
            return json_format.ParseDict(reply or {}, reply_type(), ignore_unknown_fields=True)

        return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString, reply_type.SerializeToString)

    def Version(self, request):
        return {"version": "0.1.0", "runtimeName": "none", "runtimeVersion": "1.0.0", "runtimeApiVersion": "v1"}

    def Status(self, request):
        return {"status": {"conditions": [{"type": name, "status": True} for name in ("RuntimeReady", "NetworkReady")]}}

    def RuntimeConfig(self, request):
        return {"linux": {"cgroupDriver": "CGROUPFS"}}

    def ImageStatus(self, request):
        return {"image": IMAGE}

    def PullImage(self, request):
        return {"imageRef": IMAGE["id"]}

    def ImageFsInfo(self, request):
        usage = {"timestamp": time.time_ns(), "fsId": {"mountpoint": "/var/lib/kubelet"}}
        usage |= {"usedBytes": {"value": 0}, "inodesUsed": {"value": 0}}
        return {"imageFilesystems": [usage], "containerFilesystems": [usage]}

    def RunPodSandbox(self, request):
        config = request["config"]
        linux = {"namespaces": {"options": config["linux"]["securityContext"]["namespaceOptions"]}}
        sandbox = _record(config, state="SANDBOX_READY", network={"ip": "192.0.2.1"}, linux=linux)
        self.sandboxes[sandbox["id"]] = sandbox
        return {"podSandboxId": sandbox["id"]}

    def StopPodSandbox(self, request):
        self.sandboxes[request["podSandboxId"]]["state"] = "SANDBOX_NOTREADY"

    def RemovePodSandbox(self, request):
        self.sandboxes.pop(request["podSandboxId"], None)

    def PodSandboxStatus(self, request):
        return {"status": self.sandboxes[request["podSandboxId"]]}

    def ListPodSandbox(self, request):
        return {"items": _select(self.sandboxes, request, "SANDBOX_READY")}

    def CreateContainer(self, request):
        config = request["config"]
        container = _record(config, state="CONTAINER_CREATED", podSandboxId=request["podSandboxId"])
        container |= {"image": config["image"], "imageRef": IMAGE["id"]}
        # The kubelet deletes every file whose name starts with this path, so it must be the container's own.
        container["logPath"] = f"/var/log/pods/{container['id']}.log"
        self.cpus[_pod(container)] = config["linux"]["resources"].get("cpusetCpus", "")
        self.containers[container["id"]] = container
        return {"containerId": container["id"]}

    def StartContainer(self, request):
        self.containers[request["containerId"]] |= {"state": "CONTAINER_RUNNING", "startedAt": time.time_ns()}

    def StopContainer(self, request):
        container, seconds = self.containers[request["containerId"]], int(request.get("timeout", 0))
        self.grace.setdefault(_pod(container), seconds)
        self.may_exit.wait(seconds)
        container |= {"state": "CONTAINER_EXITED", "finishedAt": time.time_ns()}

    def RemoveContainer(self, request):
        self.containers.pop(request["containerId"], None)

    def ContainerStatus(self, request):
        return {"status": self.containers[request["containerId"]]}

    def ListContainers(self, request):
        return {"containers": _select(self.containers, request, "CONTAINER_CREATED")}


def _pod(container):
    return container["labels"]["io.kubernetes.pod.name"]


def _record(config, **fields):
    kept = {name: config.get(name, {}) for name in ("metadata", "labels", "annotations")}
    return {"id": uuid.uuid4().hex, "createdAt": time.time_ns(), **kept, **fields}


def _select(records, request, zero_state):
    wanted = dict(request.get("filter", {}))
    labels = wanted.pop("labelSelector", {})
    if "state" in wanted:
        wanted["state"] = wanted["state"].get("state", zero_state)  # protobuf leaves out an enum's first value
    return [
        dict(record)
        for record in list(records.values())
        if labels.items() <= record["labels"].items() and all(record[name] == wanted[name] for name in wanted)
    ]
