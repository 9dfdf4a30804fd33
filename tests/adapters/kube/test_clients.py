"""Both HTTP clients, against a server with TLS that answers in every way."""

import json
import shutil
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pycurl
import pytest

from tests.harness.tools import require
from tidepack.adapters.kube.client import MERGE, Client
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.kube.curl import CurlClient
from tidepack.model.pods import Pod, PodShape
from tidepack.ports.errors import BusyError

STATUSES = {"taken": 409, "gone": 404, "denied": 403, "broken": 500, "moved": 307}


class Handler(BaseHTTPRequestHandler):
    """The name of the pod in the path says how a call is answered."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = self.path.removesuffix("/binding").rpartition("/")[2]
        again = name in self.server.names
        self.server.names.append(name)
        self.server.host = self.headers["Host"]
        if name == "events":
            self.server.events.append(json.loads(body)["involvedObject"]["name"])
        if name in ("dropped", "garbled") and not again:
            self.wfile.write(b"nonsense\r\n" if name == "garbled" else b"")
            self.close_connection = True
            return
        echo = [self.command, self.path, body.decode(), self.headers["Content-Type"], self.headers["Authorization"]]
        reply = json.dumps(echo).encode()
        self.send_response(429 if name == "throttled" and not again else STATUSES.get(name, 201))
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("Location", "/followed")
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass


def certificate(folder, name, subject):
    command = [require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}"]
    subprocess.run([*command, "-keyout", f"{name}.key", "-out", name], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name in ("server", "user", "stranger"):
        certificate(folder, name, "DNS:api.test")
    return folder


@pytest.fixture
def server(folder):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "user")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(folder / "server", folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket, server.names, server.events = tls.wrap_socket(server.socket, server_side=True), [], []
        server.socket.listen(32)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=[Client, CurlClient])
def connect(request, server, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Client, "_back_off", lambda *_: None)

    def connect(token="secret", **changes):
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}/prefix",
            "certificate-authority": str(folder / "server"),
            "tls-server-name": "api.test",
        } | {name.replace("_", "-"): value for name, value in changes.items()}
        user = {"client-certificate": str(folder / "user"), "client-key": str(folder / "user.key"), "token": token}
        config = {
            "clusters": [{"name": "c", "cluster": {name: value for name, value in cluster.items() if value}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        return request.param(str(path))

    return connect


def test_a_call_keeps_nothing_of_the_one_before_it_on_its_connection(connect):
    client, plain = connect(), "application/json"
    assert [
        json.loads(reply)[:4]
        for reply in (
            client.call("PATCH", "/a", {"x": "é"}, MERGE),
            client.call("GET", "/b", fieldSelector="a=b c", limit=0),
            client.call("DELETE", "/c", {}),
            client.call("DELETE", "/d"),
        )
    ] == [
        ["PATCH", "/prefix/a", '{"x":"é"}', MERGE],
        ["GET", "/prefix/b?fieldSelector=a%3Db+c", "", plain],
        ["DELETE", "/prefix/c", "{}", plain],
        ["DELETE", "/prefix/d", "", plain],
    ]


def test_a_renewed_token_is_used_at_once(connect):
    client = connect()
    assert json.loads(client.call("GET", "/a"))[4] == "Bearer secret"
    settings = client._connected().configuration
    settings.refresh_api_key_hook = lambda _: settings.api_key.update(dict.fromkeys(settings.api_key, "Bearer new"))
    assert json.loads(client.call("GET", "/a"))[4] == "Bearer new"


def test_a_token_may_end_in_a_newline_as_it_does_in_a_file(connect):
    reply = connect(token="secret\n").call("PATCH", "/a", {}, MERGE)
    assert json.loads(reply)[2:] == ["{}", MERGE, "Bearer secret"]


def test_a_path_is_quoted_once(connect):
    assert json.loads(connect().call("GET", "/a b/é/c%2Fd/e:f"))[1] == "/prefix/a%20b/%C3%A9/c%2Fd/e:f"


def test_the_host_header_names_the_server_whichever_name_is_verified(connect, server):
    connect().call("GET", "/a")
    assert server.host == f"127.0.0.1:{server.server_port}"


def test_the_authority_may_be_in_a_folder_of_any_name(connect, folder, tmp_path):
    assert connect(certificate_authority=str(shutil.copy(folder / "server", tmp_path / "josé"))).call("GET", "/a")


def test_a_rotated_authority_is_trusted_without_a_restart(connect, folder, tmp_path):
    client = connect(certificate_authority=str(shutil.copy(folder / "stranger", tmp_path / "authority")))
    with pytest.raises(BusyError, match="certificate"):
        client.call("GET", "/a")
    shutil.copy(folder / "server", tmp_path / "authority")
    assert client.call("GET", "/a")


def test_an_error_does_not_show_the_proxys_password(connect, server):
    with pytest.raises(BusyError) as raised:
        connect(proxy_url=f"http://user:hidden word@127.0.0.1:{server.server_port}").call("GET", "/a")
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("connect", [CurlClient], indirect=True)
def test_a_wait_does_not_spin_when_select_cannot_watch_the_sockets(connect, monkeypatch):
    """That is how pycurl behaves once the process has more than 1,024 open files."""
    waits, sleep = [], time.sleep

    class Blind(pycurl.CurlMulti):
        def select(self, timeout):
            waits.append("select")
            return 0

    monkeypatch.setattr(pycurl, "CurlMulti", Blind)
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append("sleep") or sleep(seconds))
    assert connect().call("GET", "/a")
    assert waits.count("sleep") >= waits.count("select")


def test_each_bind_gets_its_own_answer_and_only_the_busy_ones_are_repeated(connect, server):
    bound = {"dropped": True, "plain": True, "throttled": True, "garbled": True} | dict.fromkeys(STATUSES, False)
    pods = [Pod(name, name, PodShape("default", {})) for name in bound]
    assert KubeCluster(connect()).bind(pods, "node") == list(bound.values())
    tries = {"dropped": 2, "throttled": 2, "garbled": 2, "broken": 3}
    assert {name: server.names.count(name) for name in bound} == dict.fromkeys(bound, 1) | tries
    assert (server.events, "followed" in server.names) == (["denied", "broken", "moved"], False)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("fault", ["another authority", "the system's authorities", "another name", "no name"])
def test_a_server_that_cannot_be_verified_gets_no_request(connect, server, folder, fault):
    changes = {
        "another authority": {"certificate_authority": str(folder / "stranger")},
        "the system's authorities": {"certificate_authority": ""},
        "another name": {"tls_server_name": "other.test"},
        "no name": {"tls_server_name": ""},
    }[fault]
    with pytest.raises(BusyError, match=r"did not answer.*certificate"):
        connect(**changes).call("GET", "/a")
    assert not server.names
    assert connect(**changes, insecure_skip_tls_verify=True).call("GET", "/a")


def test_a_proxy_is_used_unless_no_proxy_names_the_server(connect, server, monkeypatch):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:  # it refuses CONNECT
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.server_port}")
        with pytest.raises(BusyError, match="501"):
            connect().call("GET", "/a")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert connect().call("GET", "/b")
        proxy.shutdown()
    assert server.names == ["b"]
