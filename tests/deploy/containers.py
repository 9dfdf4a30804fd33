"""Runs a pod's container as a local process: its own command, environment, files and ServiceAccount token."""

import base64
import os
import re
from pathlib import Path

from tests.harness.process import Child
from tests.harness.runtime import programs
from tests.harness.tools import require


def on_loopback(text):
    """Services and wildcard addresses become this machine's loopback."""
    return re.sub(r"[\w.-]+\.svc\b|0\.0\.0\.0", "127.0.0.1", text)


def search_path():
    return os.pathsep.join((str(programs()), str(Path(require("redis-server")).parent), "/usr/bin", "/bin"))


class Container:
    def __init__(self, system, name, spec):
        self._api, self._root = system.api, system.directory / "pods" / name
        self._root.mkdir(parents=True, exist_ok=True)
        (self.spec,) = spec["containers"]
        self._mounts = {mount["mountPath"]: mount["name"] for mount in self.spec.get("volumeMounts", ())}
        self._mount({volume["name"]: volume for volume in spec.get("volumes", ())})
        self.env = self._default_env()
        self.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
        if account := spec.get("serviceAccountName"):
            found = self._api.get(f"/api/v1/namespaces/tidepack/serviceaccounts/{account}")
            if found.get("automountServiceAccountToken", True):
                self._grant(system.plane.kubeconfig_for("tidepack", account))
            if account.endswith("-launch"):  # the one that Pod Identity gives a role
                self.env |= system.aws.env()
        self.env |= {entry["name"]: value for entry in self.spec.get("env", ()) if (value := self._value(entry))}
        self.child = Child(
            self.local(self.spec["command"] + self.spec.get("args", [])), system.directory / f"{name}.log", self.env
        )

    def _default_env(self):
        return {"PATH": search_path(), "HOME": str(self._root), "KUBECONFIG": os.devnull}

    def _grant(self, kubeconfig):
        self.env["KUBECONFIG"] = str(kubeconfig)

    def _mount(self, volumes):
        for name in self._mounts.values():
            (self._root / name).mkdir(exist_ok=True)
            if source := volumes.get(name, {}).get("configMap"):
                for file, text in self._api.get(f"/api/v1/namespaces/tidepack/configmaps/{source['name']}")[
                    "data"
                ].items():
                    (self._root / name / file).write_text(self._rooted(text))

    def _value(self, entry):
        if "value" in entry:
            return self._rooted(entry["value"])
        source = entry["valueFrom"]["secretKeyRef"]
        data = self._api.get(f"/api/v1/namespaces/tidepack/secrets/{source['name']}")["data"]
        return base64.b64decode(data.get(source["key"], "") if source.get("optional") else data[source["key"]]).decode()

    def _rooted(self, text):
        paths = "|".join(map(re.escape, self._mounts)) or "(?!)"
        return re.sub(
            rf"(?<![\w/])({paths})\b", lambda match: str(self._root / self._mounts[match[1]]), on_loopback(text)
        )

    def local(self, command):
        return [re.sub(r"\$\((\w+)\)", lambda match: self.env[match[1]], self._rooted(word)) for word in command]
