"""Turns AL2023 user data into a kubelet's files and flags, in the way that nodeadm does."""

import base64
import email
import json

import yaml

from tests.kubelet.guard import SAFE_FLAG, SAFE_SETTINGS

KIND = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
# nodeadm works out maxPods and kubeReserved from the instance type. Here they are wrong for every type, so that a
# test fails if the user data leaves them to nodeadm.
BASE = {
    "maxPods": 7,
    "kubeReserved": {"cpu": "777m", "memory": "777Mi", "ephemeral-storage": "777Mi"},
    "kubeReservedCgroup": "/runtime",
    "systemReservedCgroup": "/system",
    "evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"},
    "clusterDomain": "cluster.local",
    "clusterDNS": ["10.96.0.10"],
    "logging": {"verbosity": 2},
    # The host's own are out of bounds.
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}


def node_config(user_data):
    """The `spec` of all NodeConfig parts together. Other parts, such as shell scripts, are not run."""
    spec = {}
    for part in email.message_from_string(user_data).walk():
        if part.get_content_type() == "application/node.eks.aws":
            spec = _merge(spec, yaml.safe_load(part.get_payload(decode=True))["spec"])
    return spec


def _merge(earlier, later):
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    both = {key: _merge(earlier.get(key), value) for key, value in later.items()}
    if "flags" in both:
        both["flags"] = earlier.get("flags", []) + later["flags"]
    return earlier | both


def configure(directory, instance, runtime_endpoint, credentials):
    """Writes the files, and returns the flags. The API server's address and certificate come from the user data."""
    spec = node_config(instance.user_data)
    own = {"providerID": instance.provider_id, "containerRuntimeEndpoint": runtime_endpoint}
    (directory / "config.json").write_text(json.dumps(KIND | BASE | SAFE_SETTINGS | own))
    (directory / "config.json.d").mkdir()
    (directory / "config.json.d/40-nodeadm.conf").write_text(json.dumps(KIND | spec["kubelet"]["config"]))
    (directory / "ca.crt").write_bytes(base64.b64decode(spec["cluster"]["certificateAuthority"]))
    cluster = {"server": spec["cluster"]["apiServerEndpoint"], "certificate-authority": "ca.crt"}
    kubeconfig = {
        "current-context": "kubelet",
        "contexts": [{"name": "kubelet", "context": {"cluster": "eks", "user": "node"}}],
        "clusters": [{"name": "eks", "cluster": cluster}],
        "users": [{"name": "node", "user": credentials}],
    }
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    return [
        f"--config={directory / 'config.json'}",
        f"--config-dir={directory / 'config.json.d'}",
        f"--kubeconfig={directory / 'kubeconfig'}",
        "--cloud-provider=external",
        f"--hostname-override={instance.private_dns_name}",
        SAFE_FLAG,
        *" ".join(spec["kubelet"]["flags"]).split(),  # systemd splits them at spaces
    ]
