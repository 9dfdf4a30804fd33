"""Reads a node class's own user data, and refuses any that would boot a node unlike the planned one."""

import binascii
import email
import re
import tomllib
from email.message import Message
from email.policy import compat32
from typing import Any

import yaml

from tidepack.model.base import InputError, printable
from tidepack.model.nodeclasses import BOTTLEROCKET, CUSTOM, NodeClassSpec

NODE_CONFIG = "application/node.eks.aws"
_API_VERSION = "node.eks.aws/v1alpha1"
_MAX_ALIASES = 30  # each merge of two can double a map, and so the time that it takes to load
# A flag overrides the kubelet's configuration file, which is where our settings go.
_OUR_FLAGS = re.compile(
    r"--(max-pods|pods-per-core|kube-reserved|system-reserved|eviction-hard|reserved-cpus"
    r"|cpu-manager-policy|cpu-manager-policy-options|register-with-taints)(?![\w-])"
)


def check(spec: NodeClassSpec) -> None:
    """Raises InputError if the user data cannot be used."""
    if spec.family == BOTTLEROCKET:
        bottlerocket_document(spec)
    elif spec.family != CUSTOM:
        mime_parts(spec)


def bottlerocket_document(spec: NodeClassSpec) -> dict[str, Any]:
    document = tomllib.loads(spec.user_data)
    _table(document, "settings", "bootstrap-commands")
    _table(document, "settings", "kubernetes", "node-labels")
    if spec.hugepages:
        _table(document, "settings", "kernel", "sysctl")
        _table(document, "settings", "kernel", "hugepages", "static")
    own = _table(document, "settings", "kubernetes")
    _check_pinning(spec, own, "cpu-manager-policy", "cpu-manager-policy-options", "reserved-cpus")
    return document


def mime_parts(spec: NodeClassSpec) -> list[Message]:
    text = spec.user_data.lstrip()
    if not text:
        return []
    try:
        parts = _split(text)
        for found in parts:
            as_text(found)  # so that what cannot be written is refused with its class, and not at each launch
    except InputError:
        raise
    except Exception as error:  # on odd headers, the email package raises errors of many unrelated kinds
        problem = printable(str(error))[:200]
        raise InputError(f"userData: the MIME headers cannot be used; keep them to plain ASCII ({problem})") from None
    for found in parts:
        if found.get_content_type() == NODE_CONFIG:
            _check_node_config(spec, _payload(found))
    return parts


def _split(text: str) -> list[Message]:
    whole = email.message_from_bytes(text.encode())
    if text.startswith("#") or "Content-Type" not in whole:
        return [part(_content_type(text), text)]
    if whole.get_content_maintype() == "multipart" and not whole.is_multipart():
        raise InputError("userData: the MIME document has no part with the boundary that it names")
    return [_seven_bit(found) for found in whole.walk() if not found.is_multipart()]


def as_text(message: Message) -> str:
    return message.as_bytes(policy=compat32.clone(max_line_length=0, mangle_from_=False)).decode()


def part(content_type: str, text: str) -> Message:
    return _seven_bit(email.message_from_bytes(f"Content-Type: {content_type}\n\n{text}".encode()))


def _payload(found: Message) -> bytes:
    payload = found.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _seven_bit(found: Message) -> Message:
    """Encodes a non-ASCII part as quoted-printable, since cloud-init garbles raw UTF-8. nodeadm decodes it too."""
    payload = _payload(found)
    if not payload.isascii() and found.get("Content-Transfer-Encoding", "").lower() != "base64":
        del found["Content-Transfer-Encoding"]
        found["Content-Transfer-Encoding"] = "quoted-printable"
        found.set_param("charset", "utf-8")
        found.set_payload(binascii.b2a_qp(payload).decode())
    return found


def _content_type(text: str) -> str:
    if text.startswith("#cloud-config"):
        return "text/cloud-config"
    # Parsing cannot decide this: `echo "a: b"` is a YAML map too, and a mistyped NodeConfig is not a script.
    is_config = not text.startswith("#!") and re.search(r"""apiVersion["']?\s*:\s*["']?node\.eks\.aws/""", text)
    return NODE_CONFIG if is_config else "text/x-shellscript"


def _check_node_config(spec: NodeClassSpec, text: bytes) -> None:
    try:
        if sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)) > _MAX_ALIASES:
            raise ValueError(f"it has more than {_MAX_ALIASES} aliases")
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except Exception as error:  # a value that does not suit its tag raises whatever its constructor happens to
        raise InputError(f"userData: the NodeConfig is not YAML: {' '.join(str(error).split())[:200]}") from None
    match documents:
        case [{"apiVersion": version, "kind": "NodeConfig"} as document] if version == _API_VERSION:
            flags, config = (
                _table(document, "spec", "kubelet").get("flags"),
                _table(document, "spec", "kubelet", "config"),
            )
        case _:
            raise InputError(f"userData: each nodeadm part must be one {_API_VERSION} NodeConfig")
    if flag := _OUR_FLAGS.search(" ".join(f for f in flags if isinstance(f, str)) if isinstance(flags, list) else ""):
        raise InputError(f"userData: {flag[0]} would override the plan; use spec.kubelet, or the pool's taints")
    if config.get("podsPerCore") and config["podsPerCore"] != spec.kubelet.pods_per_core:
        raise InputError("userData: podsPerCore belongs in spec.kubelet, where the planner sees it")
    _check_pinning(spec, config, "cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs")


def _check_pinning(spec: NodeClassSpec, own: dict[str, Any], policy: str, options: str, cpus: str) -> None:
    """Overwriting these would silently unpin pods, and keeping them would let the kubelet reject planned pods."""
    kubelet = spec.kubelet
    differs = {
        policy: own.get(policy, kubelet.cpu_manager_policy) != kubelet.cpu_manager_policy,
        options: own.get(options),
        cpus: own.get(cpus) not in (None, "", kubelet.reserved_system_cpus),
    }
    for name, is_different in differs.items():
        if is_different:
            raise InputError(f"userData: {name} belongs in spec.kubelet, where the planner sees it")


def _table(document: dict[str, Any], *path: str) -> dict[str, Any]:
    """Returns the map at that path, or an empty one. Raises InputError if something else is there."""
    for depth, name in enumerate(path, 1):
        found = document.get(name)
        if not isinstance(found, dict | None):
            raise InputError(f"userData: {'.'.join(path[:depth])} must be a map")
        document = found or {}
    return document
