"""Binds over the pool's idle connections, against a server that answers in every way."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3

from tidepack.adapters.kube.client import Client
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.kube.fanout import NO_ANSWER, Fanout
from tidepack.model.pods import Pod, PodShape


class Handler(BaseHTTPRequestHandler):
    """The pod's name says how the first call for it is answered."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["metadata"]["name"]
        again = name in self.server.names
        self.server.names.append(name)
        self.server.seen.add((self.path, self.headers["Authorization"]))
        if name == "silent":
            self.server.ending.wait()
        if name in ("dropped", "garbled", "silent") and not again:
            self.wfile.write(b"nonsense" if name == "garbled" else b"")
            self.close_connection = True
            return
        self.send_response(409 if name == "taken" else 429 if name == "throttled" and not again else 201)
        self.send_header(*(("Transfer-Encoding", "chunked") if name == "chunked" else ("Content-Length", "2")))
        if name == "closing":
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"2\r\n{}\r\n0\r\n\r\n" if name == "chunked" else b"{}")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.names, server.seen, server.ending = [], set(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ending.set()
        server.shutdown()


def warmed(server, count):
    """A pool with so many idle connections."""
    manager = urllib3.PoolManager(maxsize=16)
    body = {"metadata": {"name": "warm"}}
    for response in [manager.request("POST", server.url, json=body, preload_content=False) for _ in range(count)]:
        response.read()
    server.seen.clear()
    return manager


def calls(*names):
    return [("/binding", {"metadata": {"name": name}}) for name in names]


def test_more_calls_than_may_be_in_flight_all_get_their_own_status(server):
    names = ["plain", "plain", "taken"] * 5
    statuses = Fanout(2, 60).post(warmed(server, 2), server.url + "/proxy", {"Authorization": "a"}, calls(*names))
    assert (statuses, server.seen) == ([201, 201, 409] * 5, {("/proxy/binding", "a")})


@pytest.mark.parametrize(
    ("name", "status"), [("closing", 201), ("chunked", 201), ("dropped", 0), ("garbled", 0), ("silent", 0)]
)
def test_a_connection_that_has_ended_or_is_in_doubt_is_not_used_again_and_frees_its_slot(server, name, status):
    fanout, manager = Fanout(1, 0.05 if name == "silent" else 60), warmed(server, 1)
    assert [fanout.post(manager, server.url, {}, calls(each)) for each in (name, "next")] == [[status], [NO_ANSWER]]
    assert "next" not in server.names


def test_a_header_that_would_break_the_request_is_left_to_urllib3(server):
    assert Fanout(1, 60).post(warmed(server, 1), server.url, {"Authorization": "a\n"}, calls("pod")) == [NO_ANSWER]
    assert "pod" not in server.names


@pytest.mark.parametrize("name", ["plain", "taken", "throttled", "dropped", "garbled"])
def test_a_bind_that_the_quick_try_does_not_make_goes_the_usual_way(server, name):
    cluster = KubeCluster(Client(simulator=server.url))
    first, second = (Pod(each, each, PodShape("default", {})) for each in ("first", name))
    assert (cluster.bind([first], "node"), cluster.bind([second], "node")) == ([True], [name != "taken"])
    assert server.names.count(name) == (1 if name == "plain" else 2)
