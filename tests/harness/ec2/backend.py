"""The moto server, which keeps the network, IAM, SQS and private SSM parameters."""

import os
import sys
import tempfile
import threading
from pathlib import Path

import boto3
import botocore.config
import botocore.session
import urllib3

from tests.harness.ec2.wire import REGION
from tests.harness.process import Child, ExitedEarly, free_port

READS = ("Describe", "Get", "List", "Receive", "SendMessage", "DeleteMessage")
ADMINISTRATOR = "administrator"  # the access key of the tests' own clients, which no policy binds


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_SESSION_TOKEN": "testing",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }


class Clients:
    """boto3 clients for one endpoint that never retry and read nothing of the user's set-up."""

    def __init__(self):
        unset = {"profile": None, "config_file": os.devnull, "credentials_file": os.devnull}
        core = botocore.session.Session({name: (None, None, value, None) for name, value in unset.items()})
        self._session = boto3.Session(ADMINISTRATOR, "testing", region_name=REGION, botocore_session=core)
        self._config = botocore.config.Config(
            retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy", max_pool_connections=32
        )
        self._made = {}
        self._lock = threading.Lock()

    def get(self, service, endpoint):
        with self._lock:
            if (service, endpoint) not in self._made:
                client = self._session.client(service, endpoint_url=endpoint, config=self._config)
                self._made[service, endpoint] = client
            return self._made[service, endpoint]


class Moto:
    def __init__(self):
        self.clients = Clients()
        self._cache = {}
        self._child = None
        self._directory = None

    def start(self):
        self._directory = tempfile.TemporaryDirectory(prefix="moto-")
        for tries_left in (2, 1, 0):
            port = free_port()
            self.url = f"http://127.0.0.1:{port}"
            self._pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=32, retries=False, timeout=60)
            env = {key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "MOTO_"))}
            env |= environment(self.url) | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
            self._child = Child(command, Path(self._directory.name) / "moto.log", env)
            try:
                # The log, not the port: if another run took that, its moto would answer.
                self._child.wait_until(lambda: f"Running on {self.url}" in self._child.log.read_text())
                return
            except ExitedEarly:
                self._child.kill()
                if not tries_left:
                    raise

    def stop(self):
        if self._child:
            self._child.kill()
            self._directory.cleanup()
            self._child = None

    def reset(self):
        self._pool.urlopen("POST", "/moto-api/reset")
        self._cache = {}

    def client(self, service):
        client = self.clients.get(service, self.url)
        client.meta.events.register("after-call", lambda model, **_: self._saw(model.name), unique_id="cache")
        return client

    def forward(self, operation, method, path, headers, body):
        response = self._pool.urlopen(method, path, body=body, headers=headers)
        self._saw(operation)
        kept = {k: v for k, v in response.headers.items() if k.lower().startswith(("x-amz", "content-type"))}
        return response.status, kept, response.data

    def _saw(self, operation):
        if not operation.startswith(READS):
            self._cache = {}

    def _index(self, service, method, name, key):
        """Cached until the next write, because a fleet looks these up for every override."""
        cache = self._cache
        if name not in cache:
            cache[name] = {item[key]: item for item in getattr(self.client(service), method)()[name]}
        return cache[name]

    def subnets(self):
        return self._index("ec2", "describe_subnets", "Subnets", "SubnetId")

    def security_groups(self):
        return self._index("ec2", "describe_security_groups", "SecurityGroups", "GroupId")

    def roles(self):
        return self._index("iam", "list_roles", "Roles", "RoleName")

    def profile(self, reference):
        """The instance profile with this Name or Arn, or None."""
        name, cache = reference.get("Name") or reference.get("Arn", "").rpartition("/")[2], self._cache
        if ("profile", name) not in cache:
            iam = self.client("iam")
            try:
                found = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"] if name else None
            except iam.exceptions.NoSuchEntityException:
                found = None
            cache["profile", name] = found
        return cache["profile", name]
