"""Runs a pod's container from the image's own files, as its securityContext says, without a container engine."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.deploy.containers import Container, on_loopback
from tests.harness.quantity import quantity

SERVICE_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"  # /var/run is a link to /run


class Unpacked(NamedTuple):
    root: Path
    config: dict  # User, Env, WorkingDir and Cmd


def _output(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def unpack(image, root):
    """Copies the image's files to `root`, which must not exist."""
    if image.engine == "docker":
        (details,) = json.loads(_output("docker", "inspect", "--type", "image", image.name))
        config, container = details["Config"], _output("docker", "create", "--pull=never", image.name)
        try:
            _output("docker", "cp", "--archive", f"{container}:/", root)
        finally:
            _output("docker", "rm", container)
    else:
        config = json.loads(_output("buildah", "inspect", "--type", "image", image.name))["OCIv1"]["config"]
        container = _output("buildah", "from", "--pull-never", image.name)
        try:
            _output("cp", "--archive", _output("buildah", "mount", container), root)
        finally:
            _output("buildah", "rm", container)
    return Unpacked(root, config)


class ImageContainer(Container):
    """It has its own mounts and process ids, and shares this machine's loopback. Limits and seccomp do not apply."""

    def __init__(self, image, system, name, spec):
        self._image, self._pod = image, spec
        self._security = spec["securityContext"] | spec["containers"][0]["securityContext"]
        self._token = None
        super().__init__(system, name, spec)

    def _default_env(self):
        return dict(entry.split("=", 1) for entry in self._image.config["Env"])

    def _grant(self, kubeconfig):
        config = json.loads(kubeconfig.read_text())
        cluster, self._token = config["clusters"][0]["cluster"], self._root / "serviceaccount"
        self._token.mkdir(exist_ok=True)
        (self._token / "token").write_text(config["users"][0]["user"]["token"])
        (self._token / "namespace").write_text("tidepack")
        shutil.copy(cluster["certificate-authority"], self._token / "ca.crt")
        address = urlsplit(cluster["server"])
        self.env |= {"KUBERNETES_SERVICE_HOST": address.hostname, "KUBERNETES_SERVICE_PORT": str(address.port)}

    def _rooted(self, text):
        return on_loopback(text)

    def local(self, command):
        """Each command gets namespaces of its own, with the same volumes."""
        root, security = self._image.root, self._security
        steps = [["mount", "--bind", root, root]]
        if security.get("readOnlyRootFilesystem"):
            steps += [["mount", "-o", "remount,bind,ro", root]]
        steps += [["mount", "-t", "proc", "proc", root / "proc"], ["mount", "-t", "tmpfs", "tmpfs", root / "dev"]]
        for name, minor in (("null", 3), ("zero", 5), ("random", 8), ("urandom", 9)):
            steps += [["mknod", "-m", "666", root / "dev" / name, "c", 1, minor]]
        steps += [["mkdir", "-m", "1777", root / "dev/shm"]]
        for source, path, read_only in self._volumes():
            (target := root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            if not read_only:
                source.chmod(0o777)
            steps += [["mount", "--bind", "-o", "ro" if read_only else "rw", source, target]]
        user = ["setpriv", f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}", "--clear-groups"]
        if not security.get("allowPrivilegeEscalation", True):
            user += ["--no-new-privs"]
        if "ALL" in security.get("capabilities", {}).get("drop", ()):
            user += ["--bounding-set=-all", "--inh-caps=-all"]
        start = [*user, "env", f"--chdir={self._image.config['WorkingDir']}", *super().local(command)]
        steps += [["exec", "chroot", root, *start]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return [shutil.which("unshare"), "--mount", "--pid", "--fork", "--kill-child", "/bin/sh", "-c", script]

    def _volumes(self):
        for mount in self.spec.get("volumeMounts", ()):
            yield self._root / mount["name"], mount["mountPath"], mount.get("readOnly", False)
        if self._token:
            yield self._token, SERVICE_ACCOUNT, True

    def main_process(self):
        """The id, on this machine, of the container's process 1."""
        return int(Path(f"/proc/{self.child.pid}/task/{self.child.pid}/children").read_text())

    def overfull_volumes(self):
        """The kubelet evicts a pod for each of these."""
        limits = {volume["name"]: volume.get("emptyDir", {}).get("sizeLimit") for volume in self._pod["volumes"]}
        return [name for name, limit in limits.items() if limit and _size(self._root / name) > quantity(limit)]


def _size(directory):
    return sum(os.path.getsize(path) for path in directory.rglob("*") if path.is_file())
