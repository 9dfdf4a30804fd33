"""The System that the outage tests run on.

`OUTAGES_SOURCE=DIR` runs the processes and the CLI from another source tree, to show that a release has the faults:

    git worktree add /tmp/old 88404f4 && OUTAGES_SOURCE=/tmp/old make test-outages
"""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from tests.harness.kubelet import Boot
from tests.harness.process import free_port, wait_for
from tests.harness.system import ROLES, ROOT, TIDEPACK, System
from tests.outages.neighbours import is_foreign
from tests.outages.slow_pods import with_slow_pods
from tests.outages.slow_proxy import SlowProxy

SOURCE = Path(os.environ.get("OUTAGES_SOURCE") or ROOT).resolve()
# Scenarios that share a cluster must not use up each other's removals. Release 88404f4 ignores unknown variables,
# but refuses unknown names in its settings file.
_VARIABLES = {"TIDEPACK_MAX_REMOVED_SHARE": "1", "TIDEPACK_REMOVAL_WINDOW_SECONDS": "1"}


class OutageSystem(System):
    """With `proxied`, tidepack alone reaches the API server through `proxy`."""

    def __init__(self, directory, aws, *, settings=None, roles=ROLES, proxied=False):
        assert (SOURCE / "workers/tidepack_workers").is_dir(), f"OUTAGES_SOURCE: {SOURCE} is no tidepack source tree"
        settings = {"metricsPort": free_port(), "minNodeAgeSeconds": 0, "interruptionQueue": ""} | (settings or {})
        super().__init__(directory, aws, settings=settings, roles={}, qps=500, program=())
        self.roles, self._proxied = roles, proxied

    def __enter__(self):
        with ExitStack() as cleanup:
            with with_slow_pods():
                super().__enter__()
            cleanup.callback(super().__exit__)
            self.kubelets.behaviour = lambda instance: Boot(never_registers=is_foreign(instance))
            if self._proxied:
                self.proxy = cleanup.enter_context(SlowProxy(urlsplit(self.api.server).port))
                config = json.loads(self.plane.kubeconfig.read_text())
                config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self.proxy.port}"
                (path := self.directory / "proxied.kubeconfig").write_text(json.dumps(config))
                self.configure(kubeconfig=str(path))
            for name, arguments in self.roles.items():
                self.start(name, *TIDEPACK, *arguments)
            self.api.apply(workloads.node_class())
            self._own_cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._own_cleanup.close()

    def env(self):
        path = os.pathsep.join(map(str, (SOURCE / "pipeline", SOURCE / "workers", ROOT)))
        return super().env() | _VARIABLES | {"PYTHONPATH": path}

    @contextmanager
    def skewed(self, name, seconds):
        """The process is started again on a machine whose clock is so many seconds fast."""
        self.kill(name)
        self.start(name, sys.executable, "-m", "tests.outages.skewed", str(seconds), *self.roles[name])
        try:
            yield
        finally:
            self.kill(name)
            self.start(name, *TIDEPACK, *self.roles[name])

    def metric(self, name, **labels):
        """The largest of the samples on /metrics that have these labels; 0 if there is none."""
        url = f"http://127.0.0.1:{self.settings['metricsPort']}/metrics"
        retries = urllib3.Retry(10, backoff_factor=0.2, backoff_max=5)
        families = text_string_to_metric_families(
            urllib3.request("GET", url, timeout=30, retries=retries).data.decode()
        )
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return max((sample.value for sample in samples if labels.items() <= sample.labels.items()), default=0)

    def await_sweeps(self, count, timeout=60):
        """tidepack has then looked at the cluster so many more times."""
        seen = set()

        def enough():
            seen.add(self.metric("tidepack_last_sweep_timestamp_seconds"))
            return len(seen) > count

        wait_for(enough, timeout, f"{count} more sweeps", 0.5)
