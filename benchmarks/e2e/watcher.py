"""The real watcher, fed by a server that only replays: 5,000 nodes, 150,000 pods, and then a flood of changes."""

import json
import os
import re
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from benchmarks import workloads
from tests.harness.process import Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK

NODES, PODS, EVENTS = 5000, 150_000, 50_000
_PAGE = 1000


def _pod_template(ready):
    """About 3 kB, as a real one with its managed fields is."""
    pod = workloads.pod(
        "pod-@POD@", topologySpreadConstraints=[workloads.spread({"app": "app-@APP@"})], nodeName="node-@NODE@"
    )
    owner = {"kind": "ReplicaSet", "name": "app-@APP@", "controller": True}
    fields = [{"manager": "kubelet", "fieldsV1": {f"f:field-{number}": {"f:inner": {}} for number in range(75)}}]
    pod["metadata"] |= {
        "uid": "00000000-0000-0000-0000-000000@POD@",
        "labels": {"app": "app-@APP@"},
        "resourceVersion": "2",
    }
    pod["metadata"] |= {
        "ownerReferences": [owner],
        "managedFields": fields,
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    conditions = [
        {"type": name, "status": str(ready), "lastTransitionTime": "2026-01-01T00:00:00Z"}
        for name in ("PodScheduled", "Ready")
    ]
    return json.dumps(pod | {"status": {"phase": "Running", "conditions": conditions}})


def _pod(template, number):
    return (
        template.replace("@POD@", f"{number:06}")
        .replace("@APP@", str(number // 30))
        .replace("@NODE@", str(number % NODES))
    )


def _node(number):
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    return json.dumps({"metadata": {"name": f"node-{number}"}, "status": {"capacity": room, "allocatable": room}})


class _Replay(BaseHTTPRequestHandler):
    flood, changes, listed = threading.Event(), b"", _pod_template(False)

    def do_GET(self):
        url = urlsplit(self.path)
        query, plural = parse_qs(url.query), url.path.rpartition("/")[2]
        self.send_response(404 if "leases" in url.path else 200)
        self.end_headers()
        if "watch" in query:
            if plural == "pods" and self.flood.wait(50):
                self.wfile.write(self.changes)
            time.sleep(10)
            return
        start, total = int(query.get("continue", [0])[0]), {"pods": PODS, "nodes": NODES}.get(plural, 0)
        items = (
            _pod(self.listed, n) if plural == "pods" else _node(n) for n in range(start, min(start + _PAGE, total))
        )
        metadata = {"resourceVersion": "1", "continue": str(start + _PAGE) if start + _PAGE < total else ""}
        self.wfile.write(f'{{"metadata": {json.dumps(metadata)}, "items": [{",".join(items)}]}}'.encode())

    def do_POST(self):  # the Lease
        lease = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(201)
        self.end_headers()
        self.wfile.write(lease)

    def log_message(self, *ignored):
        pass


def intake():
    template = _pod_template(True)
    _Replay.changes = "".join(
        f'{{"type": "MODIFIED", "object": {_pod(template, n)}}}\n' for n in range(EVENTS)
    ).encode()
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as redis,
        ThreadingHTTPServer(("127.0.0.1", 0), _Replay) as server,
    ):
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"PATH": os.environ["PATH"], "TIDEPACK_REDIS_URL": redis.url, "TIDEPACK_METRICS_PORT": "0"}
        env["TIDEPACK_SIMULATOR_URL"] = f"http://127.0.0.1:{server.server_port}"
        started, child = time.monotonic(), Child([*TIDEPACK, "watcher"], Path(folder) / "watcher.log", env)
        child.wait_until(lambda: redis.client.exists("tidepack:1:heartbeat"), 300)
        listed, started = time.monotonic() - started, time.monotonic()
        _Replay.flood.set()
        wait_for(
            lambda: int(redis.client.hget("tidepack:1:meta", "position")) >= NODES + PODS + EVENTS, 300, "the changes"
        )
        rate = EVENTS / (time.monotonic() - started)
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1]) >> 10
        child.kill()
        server.shutdown()
        print(f"  {NODES:,} nodes and {PODS:,} pods of {len(template):,} bytes mirrored in {listed:.1f} s")
        print(f"  then {rate:,.0f} events/s")
        print(f"  the watcher peaked at {peak} MiB; Redis holds {redis.client.info()['used_memory'] >> 20} MiB")
