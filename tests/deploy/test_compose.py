"""docker-compose.yml, with each service's command run as a local process, and Flower in a real browser."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from tests.deploy.containers import on_loopback, search_path
from tests.harness.browser import chromium
from tests.harness.process import Child, free_port, wait_for
from tests.harness.system import ROOT
from tests.harness.tools import require

PASSWORD, REDIS_PASSWORD = "for-the-test", "kept-from-flower"


def services():
    command = [require("docker-compose"), "-f", ROOT / "docker-compose.yml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env={"FLOWER_PASSWORD": PASSWORD})
    return json.loads(done.stdout)["services"]


def test_ports_are_published_on_loopback_only_and_pack_workers_can_scale():
    found = services()
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert not {"ports", "container_name"} & found["pack"].keys()


@pytest.fixture
def ports(tmp_path):
    ports = {str(port): str(free_port()) for port in (6379, 8700, 8080, 5555)}

    def local(text):
        text = re.sub(r"//(redis|simulator):", "//127.0.0.1:", on_loopback(text))
        return re.sub(r"\b\d{4}\b", lambda match: ports.get(match[0], match[0]), text)

    found = services()
    found["redis"]["command"] += ["--requirepass", REDIS_PASSWORD]  # so that the test can look for it in Flower
    with ExitStack() as cleanup:
        children = {}
        # Flower shows only what happens after it has started, so the workload comes last.
        for name in ("redis", "flower", "watcher", "beat", "launch", "pack", "pack", "disrupt", "simulator"):
            env = {key: local(value) for key, value in found[name].get("environment", {}).items()}
            env |= {key: value for key, value in os.environ.items() if key.startswith(("AWS_", "KUBECONFIG"))}
            env |= {"PATH": search_path(), "TIDEPACK_REDIS_PASSWORD": REDIS_PASSWORD}
            if name == "simulator":
                children["flower"].wait_until(lambda: status_of(f"http://127.0.0.1:{ports['5555']}/healthcheck") == 200)
            children[name] = Child(
                list(map(local, found[name]["command"])), tmp_path / f"{name}.log", env, cwd=tmp_path
            )
            cleanup.callback(children[name].kill)
        assert children.keys() == found.keys()
        yield ports
    assert not any(secret in log.read_text() for log in tmp_path.glob("*.log") for secret in (PASSWORD, REDIS_PASSWORD))


def status_of(url):
    with suppress(OSError):
        try:
            return urllib.request.urlopen(url, timeout=5).status
        except urllib.error.HTTPError as error:
            return error.code
    return None


def bound(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        return sum(map(float, re.findall(r"^tidepack_pods_bound_total\S* (\S+)", reply.read().decode(), re.MULTILINE)))
    return 0


def test_the_services_bind_the_workload_and_flower_tells_it_after_a_login(ports, tmp_path):
    wait_for(lambda: bound(ports["8080"]) == 300, 120, "300 binds", 0.5)
    flower = f"http://127.0.0.1:{ports['5555']}"
    assert [status_of(flower + path) for path in ("/", "/tasks", "/api/tasks", "/metrics")] == [401, 401, 401, 404]
    with chromium() as browser:
        stranger = browser.new_context(http_credentials={"username": "admin", "password": "wrong"}).new_page()
        assert stranger.goto(f"{flower}/tasks").status == 401
        assert "tidepack." not in stranger.content()

        login = {"username": "admin", "password": PASSWORD, "send": "always"}
        operator = browser.new_context(http_credentials=login, viewport={"width": 1400, "height": 580})
        page = operator.new_page()
        page.goto(f"{flower}/tasks")
        page.get_by_role("searchbox").fill("batch")
        page.get_by_text(re.compile(r"batch \d+: \d+ pods → \d+ nodes, \$[\d.]+/h")).first.wait_for()
        page.screenshot(path=tmp_path / "flower.png")
        assert "tidepack.pack" in page.content()

        workers = operator.request.get(f"{flower}/api/workers?refresh=1").json()
        assert workers and REDIS_PASSWORD not in json.dumps(workers) and PASSWORD not in json.dumps(workers)
        assert operator.request.post(f"{flower}/api/worker/shutdown/{min(workers)}").status == 403
        browser.close()
