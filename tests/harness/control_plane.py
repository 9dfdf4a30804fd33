"""A real Kubernetes control plane on loopback, without a kubelet."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import urllib3

from tests.harness.api import Api, ApiError
from tests.harness.process import MOST_STRETCH, Child, ExitedEarly, free_port
from tests.harness.slots import slots
from tests.harness.tools import require

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "openssl")
CONTROLLERS = (
    "deployment,replicaset,daemonset,statefulset,job,disruption,garbagecollector,podgc,namespace,"
    "serviceaccount,clusterrole-aggregation,nodelifecycle,taint-eviction-controller,horizontalpodautoscaling"
)


class ControlPlane:
    """`qps=None` keeps upstream's client rates. `controllers=False` runs only etcd and the API server.

    `crds` are created before the controllers start. The garbage collector looks for new kinds only every 30 seconds,
    and when it finds an owner's and its dependents' together, it can delete dependents that were to be orphaned.
    """

    def __init__(self, directory, qps=None, controllers=True, crds=()):
        self.directory = Path(directory).resolve()
        self.qps = qps
        self.controllers, self._crds = controllers, crds
        self.kubeconfig = self.directory / "kubeconfig"
        self.api = None
        self._certificate = self.directory / "tls.crt"
        self._token = secrets.token_hex(16)
        self._scheduler_token = secrets.token_hex(16)
        self._children = {}
        self._slot = ExitStack()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Starts an empty cluster, once the test run has a slot for it."""
        for name in PROGRAMS:
            require(name)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._write_credentials()
        for tries_left in (2, 1, 0):
            try:
                self._slot.enter_context(slots.hold())
                self._start_all()
                break
            except BaseException as error:
                self.stop()
                # Another run can take a port between our choosing and our binding it.
                if not (tries_left and isinstance(error, ExitedEarly) and "already in use" in str(error)):
                    raise
        return self

    def stop(self):
        while self._children:
            self._children.popitem()[1].kill()
        self._slot.close()

    def check(self):
        """Raises ExitedEarly if one of its processes has ended."""
        for child in self._children.values():
            child.check()

    def restart_apiserver(self):
        """kill -9, then the same address and data. Returns when it is ready."""
        self._children.pop("kube-apiserver").kill()
        self._start_apiserver()

    def kubeconfig_for(self, namespace, service_account):
        """A kubeconfig with the rights of a ServiceAccount, which must exist."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.api.create(path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{service_account}.kubeconfig", token, namespace)

    def kubectl(self, *args, input=None):
        """Runs kubectl as the administrator and returns its output. Raises RuntimeError if it fails."""
        command = [require("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'cache'}"]
        done = subprocess.run(
            [*command, *map(str, args)],
            input=input,
            capture_output=True,
            text=True,
            env=self._env(),
            timeout=120 * MOST_STRETCH,
        )
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, args))}: {done.stderr.strip()}")
        return done.stdout

    def _env(self):
        # Nothing inherited: no proxy, no KUBECONFIG, no in-cluster address.
        return {"PATH": os.environ.get("PATH", ""), "HOME": str(self.directory)}

    def _write_credentials(self):
        for arguments in (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=test-control-plane"
            " -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext keyUsage=digitalSignature,keyCertSign"
            " -keyout tls.key -out tls.crt",
            "ecparam -name prime256v1 -genkey -noout -out sa.key",
        ):
            subprocess.run(
                [require("openssl"), *arguments.split()], cwd=self.directory, check=True, capture_output=True
            )
        (self.directory / "tokens.csv").write_text(
            f"{self._token},admin,1,system:masters\n{self._scheduler_token},system:kube-scheduler,2\n"
        )

    def _write_kubeconfig(self, name, token, namespace="default"):
        cluster = {"server": self.api.server, "certificate-authority": str(self._certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        }
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _spawn(self, name, *flags):
        log = self.directory / f"{name}.log"
        self._children[name] = Child([require(name), *flags], log, self._env(), self.directory)
        return self._children[name]

    def _serving(self, port):
        return (
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
        )

    def _start_all(self):
        self._port = free_port()
        self.api = Api(f"https://127.0.0.1:{self._port}", self._token, self._certificate)
        self._write_kubeconfig("kubeconfig", self._token)
        self._start_etcd()
        self._start_apiserver()
        self._children["kube-apiserver"].wait_until(lambda: _answers(self.api, "/api/v1/namespaces/default"))
        self.api.apply(self._crds)
        if self.controllers:
            self._start_controllers()

    def _start_etcd(self):
        shutil.rmtree(self.directory / "etcd", ignore_errors=True)
        self._etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))

        def healthy():
            try:
                return urllib3.request("GET", f"{self._etcd}/health", retries=False, timeout=10).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",  # The data is thrown away, and a busy disk would stall every write.
        ).wait_until(healthy)

    def _start_apiserver(self):
        # These two plugins leave work to controllers: without them no pod is admitted and no node loses its taint.
        alone = [] if self.controllers else ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
        self._spawn(
            "kube-apiserver",
            *self._serving(self._port),
            f"--etcd-servers={self._etcd}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            *alone,
        ).wait_until(lambda: _answers(self.api, "/readyz"))

    def _start_controllers(self):
        connection = {"kubeconfig": str(self._write_kubeconfig("scheduler.kubeconfig", self._scheduler_token))}
        rates = []
        if self.qps:
            connection |= {"qps": self.qps, "burst": self.qps * 2}
            rates = [f"--kube-api-qps={self.qps}", f"--kube-api-burst={self.qps * 3 // 2}"]
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": connection,
        }
        (self.directory / "scheduler.json").write_text(json.dumps(config))
        port = free_port()
        scheduler = self._spawn("kube-scheduler", *self._serving(port), "--config=scheduler.json")
        manager = self._spawn(
            "kube-controller-manager",
            "--secure-port=0",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            f"--controllers={CONTROLLERS}",
            "--flex-volume-plugin-dir=flex",
            *rates,
        )
        probe = Api(f"https://127.0.0.1:{port}", self._token, self._certificate)
        scheduler.wait_until(lambda: _answers(probe, "/readyz"))
        # Pods are refused until their namespace has its default ServiceAccount.
        manager.wait_until(lambda: _answers(self.api, "/api/v1/namespaces/default/serviceaccounts/default"))


def _answers(api, path):
    try:
        api.send("GET", path)
    except ApiError:
        return False
    return True
