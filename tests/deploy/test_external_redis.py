"""A Redis that wants TLS and a password, as a managed one does."""

import json
import os
import subprocess

import pytest

from tests.harness.process import Child, free_port, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK
from tests.harness.tools import require

PASSWORD = "p@ss/word:1"


@pytest.fixture
def env(tmp_path):
    require("redis-server")  # the embedded one has no TLS
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = ("--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate, "--tls-auth-clients", "no")
    with RedisServer(tmp_path / "redis", *tls, password=PASSWORD):
        yield os.environ | {
            "TIDEPACK_REDIS_URL": f"rediss://127.0.0.1:{port}/3",
            "TIDEPACK_REDIS_PASSWORD": PASSWORD,
            "TIDEPACK_REDIS_CA_FILE": str(certificate),
        }


def status(env):
    return subprocess.run([*TIDEPACK, "status", "-o", "json"], env=env, capture_output=True, text=True, timeout=60)


def test_the_store_and_the_broker_both_reach_it(env, tmp_path):
    worker = Child([*TIDEPACK, "worker", "--queues", "control"], tmp_path / "worker.log", env)
    try:
        wait_for(lambda: json.loads(status(env).stdout)["workers"], 90, "the worker's answer")
    finally:
        worker.kill()
    assert PASSWORD not in worker.log.read_text()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("TIDEPACK_REDIS_CA_FILE", "", "certificate verify failed"), ("TIDEPACK_REDIS_PASSWORD", "wrong", "password")],
)
def test_an_unknown_certificate_or_a_wrong_password_is_one_line(env, variable, value, message):
    done = status(env | {variable: value})
    [line] = done.stderr.splitlines()
    assert done.returncode == 3 and message in line
