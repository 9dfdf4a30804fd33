"""Valid inputs, from which the fuzzer starts."""

import json
from pathlib import Path

import msgspec
import yaml

from benchmarks import workloads
from tests.conversion.support import sample
from tests.manifests.files.test_mutations import VALID
from tests.simulation.support import job, node, pdb, stateful_set

_FORMATS = Path(__file__).parents[1] / "formats"
_NODE_CONFIG = """apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    flags: [--v=2, !!str 1]
    config: {podsPerCore: 0, cpuManagerPolicy: null, since: 2026-01-31, reservedSystemCPUs: ""}
"""
_MIME = f"""MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="B"

--B
Content-Type: text/x-shellscript; charset="us-ascii"; name*=utf-8''a%20b
Content-Transfer-Encoding: 8bit

echo grüß
--B
Content-Type: text/cloud-config
Content-Transfer-Encoding: base64

I2Nsb3VkLWNvbmZpZw==
--B
Content-Type: message/rfc822

Content-Type: application/node.eks.aws

{_NODE_CONFIG}
--B--
"""
_TOML = """[settings.kubernetes]
cluster-dns-ip = "10.0.0.10"
node-labels = { "a.b/c" = "d" }
[settings.host-containers.admin]
enabled = true
more = [1, 2.5, 2026-01-31T12:00:00Z, 12:00:00, { a = [[]] }]
"""


def _texts(*texts):
    return [text.encode() for text in texts]


def _json(*documents):
    return _texts(*map(json.dumps, documents))


def quantities():
    times = "2026-01-31T12:00:00.5+01:00", "9999-12-31T22:00:00-01:00", "0001-01-01T02:00:00+01:00"
    return _texts("500m", "1.5Gi", "1e3", "+.5E-2", "1125899906.842623", "1h30m0.5s", "Never", *times)


def selectors():
    return _texts("team=web,tier!=batch", "a.b/c in (x, y),!d,e notin (z),e==f")


def schedules():
    return _texts("0 9 * * mon-fri\n8h", "@daily\n30m", "*/15 1-5/2 L,LW feb ?\n1m", "0 0 29 2 5#2,5L\n1h30m")


def al2023():
    return _texts("#!/bin/sh\necho grüß\n", "#cloud-config\na: b\n", _NODE_CONFIG, _MIME)


def bottlerocket():
    return _texts(_TOML)


def documents():
    merging = "a: &x {b: [1, ~], c: !!null ''}\nd:\n  <<: *x\n---\nitems:\n- kind: Pod\n  e: |\n    f\n"
    return [*_texts(merging, '{"a": "\\ud83d\\ude00"} [{"b": null}]'), *_json({"kind": "List", "items": VALID[-2:]})]


def _pool():
    budgets = [{"nodes": "10%"}, {"nodes": 1, "schedule": "@daily", "duration": "1h", "reasons": ["Empty"]}]
    return workloads.pool(limits={"cpu": 100}, disruption={"consolidateAfter": "1s", "budgets": budgets})


def objects():
    claim = yaml.safe_load((_FORMATS / "nodeclaim-1.yaml").read_text())
    pod = {"kind": "Pod", **next(found for found in VALID if found["kind"] == "Deployment")["spec"]["template"]}
    others = _pool(), workloads.pool(replicas=2), node("n"), job("j"), stateful_set("db", 1), pdb("a", minAvailable=1)
    served = yaml.safe_load_all(Path(__file__).with_name("objects.yaml").read_text())
    return _json(*VALID, *sample("launch-settings"), claim, pod, *others, *served)


def scenarios():
    web = workloads.deployment("web", 1, topologySpreadConstraints=[workloads.spread({"app": "web"})])
    web["spec"]["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}}
    stories = [
        ([web, pdb("web", minAvailable=1), node("n")], [{"scale": "web", "replicas": 2}, {"restart": "web"}]),
        ([_pool(), workloads.node_class(), workloads.daemon_set("logs")], [{"run": job("j"), "seconds": 1}]),
        ([workloads.pool(replicas=1)], [{"scale": "NodePool/general", "replicas": 0}, {"interrupt": 1}]),
        ([stateful_set("db", 1)], [{"apply": workloads.pod("p")}, {"delete": "StatefulSet/db"}]),
    ]
    rest = {"seconds": 60, "warmUpSeconds": 1, "timings": {"bootSeconds": 0, "schedulerQps": 50}}
    return _json(*(rest | {"objects": made, "events": [{"at": 1} | e for e in events]} for made, events in stories))


def records():
    lines = (line for path in sorted(_FORMATS.glob("records-*.jsonl")) for line in path.read_text().splitlines())
    return [f"{kind} ".encode() + msgspec.msgpack.encode(record) for kind, record in map(json.loads, lines)]
