"""Reads a build's public surfaces by running it. Only the package `tidepack_workers` is known by name."""

import json
import re
import subprocess

import yaml

from benchmarks import workloads
from benchmarks.workloads import PREFERRED, ZONE, requirement
from tests.upgrade.compare import shape

TYPE = "node.kubernetes.io/instance-type"
# One process asks many commands for their help, which saves a start for each.
_HELP_PROBE = """
import contextlib, io, json, runpy, sys
texts = {}
for command in sys.argv[1:]:
    sys.argv = [*command.split(), "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        runpy.run_module("tidepack_workers", run_name="__main__")
    texts[command] = text.getvalue()
print(json.dumps(texts))
"""
# No command prints the settings, so this finds their class wherever it is kept.
_SETTINGS_PROBE = """
import importlib, json, pkgutil, pydantic_settings, tidepack_workers
for module in pkgutil.walk_packages(tidepack_workers.__path__, "tidepack_workers."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
    for found in pydantic_settings.BaseSettings.__subclasses__():
        if found.model_config["env_prefix"] == "TIDEPACK_":
            schema = found.model_json_schema()
            for name, field in found.model_fields.items():
                if hasattr(field.default, "get_secret_value"):
                    schema["properties"][name]["default"] = field.default.get_secret_value()
            print(json.dumps(schema))
            raise SystemExit
raise SystemExit("no class reads the TIDEPACK_ variables")
"""


def settings(build):
    """A JSON schema, with the defaults."""
    return json.loads(subprocess.check_output([*build.python, "-c", _SETTINGS_PROBE]))


def commands(build):
    """Facts from --help: each command, flag and argument, whether it takes a value, its choices and its default."""
    facts, level = set(), ["tidepack"]
    while level:
        texts, level = json.loads(subprocess.check_output([*build.python, "-c", _HELP_PROBE, *level])), []
        for command, text in texts.items():
            facts.add(f"`{command}` exists")
            for title, body in re.findall(r"^(Commands|Options|Arguments):\n((?:  .*\n)+)", text, re.MULTILINE):
                for entry in re.split(r"^  (?=\S)", body, flags=re.MULTILINE)[1:]:
                    if title == "Commands":
                        level.append(f"{command} {entry.split()[0]}")
                    else:
                        facts |= _parameter(command, entry)
    return facts


def _parameter(command, entry):
    usage = re.split(r"  |\n", entry)[0]
    flags = re.findall(r"(?<!\S)--?[\w-]+", usage)
    traits = ["is a switch" if flags and usage.endswith(flags[-1]) else "takes a value"]
    if choices := re.search(r"[<\[]([\w-]+(?:\|[\w-]+)+)[>\]]", usage):
        traits += [f"takes {choice}" for choice in choices[1].split("|")]
    notes = " ".join(entry.split())
    traits += [f"defaults to {value}" for value in re.findall(r"\[default: ([^\];]*)", notes)]
    if not re.search(r"[\[ ]required\]", notes):
        traits.append("is optional")
    return {f"`{command} {name}` {trait}" for name in flags or ["ARGUMENT"] for trait in traits}


def definitions(build):
    """The CRDs' names as facts, and their schemas by kind and version."""
    facts, schemas = set(), {}
    for definition in yaml.safe_load_all(build.output("crds")):
        name, spec = definition["metadata"]["name"], definition["spec"]
        facts |= {f"{name} has the scope {spec['scope']}", f"{name} has the kind {spec['names']['kind']}"}
        facts |= {f"{name} has the short name {short}" for short in spec["names"].get("shortNames", ())}
        for version in (version for version in spec["versions"] if version["served"]):
            facts |= {f"{name} {version['name']} has /{part}" for part in version.get("subresources", ())}
            schemas[f"{name}/{version['name']}"] = version["schema"]["openAPIV3Schema"]
    return facts, {"properties": schemas}


def report(name, done, parse=json.loads):
    """Facts about a finished command."""
    assert done.stdout, f"{name}: {done.stderr}"
    return {f"{name} exits with {done.returncode}"} | shape(parse(done.stdout), name)


def offline_reports(build, folder):
    def saved(name, objects):
        (folder / name).write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        return folder / name

    pool = workloads.pool(requirements=[requirement(TYPE, "m5.large", "m6i.large", "m5.4xlarge")], limits={"cpu": 99})
    reserving = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    base = [pool, workloads.node_class(kubelet=reserving)]
    running = [*base, *_running_node("oversized"), *_running_node("protected", "karpenter.sh/do-not-disrupt")]
    wish = {"weight": 1, "preference": {"matchExpressions": [requirement(ZONE, "moon-1a")]}}
    pending = [
        workloads.pod("fits-a-running-node"),
        workloads.pod("needs-a-new-node", nodeSelector={ZONE: "us-east-1b"}),
        workloads.pod("is-relaxed", affinity={"nodeAffinity": {PREFERRED: [wish]}}),
        workloads.pod("is-too-large", "900"),
    ]
    theirs = [pool | {"apiVersion": "karpenter.sh/v1"}, base[1] | {"apiVersion": "karpenter.k8s.aws/v1"}]
    small = [workloads.pool(), workloads.node_class(), workloads.deployment("web", 2)]
    facts = report("plan", build.run("plan", "-f", saved("plan.json", running + pending), "-o", "json"))
    facts |= report("audit", build.run("audit", "-f", saved("audit.json", running), "-o", "json"))
    converted = build.run("convert", "-f", saved("theirs.json", theirs))
    facts |= report("convert", converted, lambda text: list(yaml.safe_load_all(text)))
    facts |= report("demo", build.run("demo", "-f", saved("demo.json", small), "--workers", "1", "-o", "json"))
    return facts | {f"plan of a missing file exits with {build.run('plan', '-f', folder / 'missing').returncode}"}


def _running_node(name, *annotations):
    room = {"cpu": "15", "memory": "58Gi", "pods": "234"}
    labels = {TYPE: "m5.4xlarge", ZONE: "us-east-1a", workloads.HOST: name, "karpenter.sh/nodepool": "general"}
    labels |= {"karpenter.sh/capacity-type": "on-demand", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": f"aws:///us-east-1a/i-{name}"},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    # The two pods cannot share a node, so a move has to launch one.
    pod = workloads.pod(name, labels={"apart": "yes"}, nodeName=name) | {"status": {"phase": "Running"}}
    pod["spec"]["affinity"] = workloads.pod_rule("podAntiAffinity", {"apart": "yes"}, workloads.HOST)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
    pod["metadata"] |= {"ownerReferences": [owner], "annotations": dict.fromkeys(annotations, "true")}
    return [node, pod]
