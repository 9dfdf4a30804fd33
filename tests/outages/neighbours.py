"""What other autoscalers put in the cluster and in the account: Karpenter, and a second tidepack."""

import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime

from benchmarks import workloads
from tests.harness.api import ApiError
from tests.harness.process import wait_for
from tests.outages.admission import dead_url

CLUSTER_UID_TAG = "tidepack.dev/cluster-uid"
KARPENTER_POOLS = "/apis/karpenter.sh/v1/nodepools"
_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodepools.karpenter.sh"


def foreign_instance(aws, *, identified=True, **tags):
    """An hour-old instance of another installation that has our cluster name. Release 88404f4 wrote no UID."""
    name = aws.cluster["name"]
    tags |= {f"kubernetes.io/cluster/{name}": "owned", "eks:eks-cluster-name": name, "tidepack.dev/cluster": name}
    tags |= {"tidepack.dev/format": "1"} | ({CLUSTER_UID_TAG: str(uuid.uuid4())} if identified else {})
    return aws.create_instance(tags, age=3600)


def is_foreign(instance):
    """No fleet call made it, so its kubelet joins another cluster."""
    return instance.client_token is None


def karpenter_pool(name, requirements, version="v1", **options):
    made = workloads.pool(name, requirements, **options) | {"apiVersion": f"karpenter.sh/{version}"}
    made["spec"]["template"]["spec"]["nodeClassRef"] |= {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}
    return made


@contextmanager
def karpenter_crd(api):
    """It stores v1beta1 and serves v1 too, as after an upgrade of Karpenter."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodePool", "plural": "nodepools"},
        "versions": [
            {"name": name, "served": True, "storage": name == "v1beta1", "schema": schema} for name in ("v1", "v1beta1")
        ],
    }
    metadata = {"name": _CRD.rpartition("/")[2]}
    api.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": spec,
        }
    )
    try:
        yield
    finally:
        api.delete(_CRD)
        wait_for(lambda: not api.find(_CRD), 90, "Karpenter's CRD to go", 0.2)


@contextmanager
def dead_conversion_webhook(api):
    """Inside `karpenter_crd`: a pool is left over, and the webhook that would convert it to v1 has been uninstalled."""

    def unreadable():
        try:
            api.list(KARPENTER_POOLS)
        except ApiError as error:
            return error.status == 429 or error.status >= 500
        return False

    api.apply(karpenter_pool("leftover", [], "v1beta1", limits={"cpu": "0"}))
    with dead_url() as url:
        webhook = {"clientConfig": {"url": url}, "conversionReviewVersions": ["v1"]}
        api.patch(_CRD, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
        try:
            wait_for(unreadable, 60, "the list of Karpenter's pools to fail", 0.2)
            yield
        finally:
            api.patch(_CRD, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


@contextmanager
def karpenter_lease(api):
    """Karpenter's leader renews its Lease, from wherever it runs."""
    metadata = {"name": "karpenter-leader-election", "namespace": "kube-system"}
    lease, stopped = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}, threading.Event()

    def renew():
        while not stopped.is_set():
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            api.apply(lease | {"spec": {"holderIdentity": "karpenter", "leaseDurationSeconds": 15, "renewTime": now}})
            stopped.wait(1)

    leader = threading.Thread(target=renew, daemon=True)
    leader.start()
    try:
        yield
    finally:
        stopped.set()
        leader.join()
        api.delete(api.path_of(lease))
