"""User data, read back as cloud-init, nodeadm and Bottlerocket read it."""

import email
import tomllib

import pytest
import yaml

from tests.adapters.aws.support import a_class
from tests.harness import user_data as boot
from tidepack.adapters.aws import custom
from tidepack.adapters.aws.userdata import ControlPlane, user_data
from tidepack.model.base import InputError
from tidepack.model.catalog import InstanceType
from tidepack.model.kubelet import machine
from tidepack.model.taints import Taint

CLUSTER = ControlPlane("test", "https://127.0.0.1", "dGVzdA==", "10.96.0.0/16", "1.34")
M5 = InstanceType("m5.large", "amd64", 2, 8192, 3, 10, ("us-east-1a",))
BOTTLEROCKET = {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}
FAMILIES = pytest.mark.parametrize("family", [{}, BOTTLEROCKET], ids=["al2023", "bottlerocket"])
PINNING = {
    "cpuManagerPolicy": "static",
    "cpuManagerPolicyOptions": {"full-pcpus-only": "true", "strict-cpu-reservation": "false"},
    "reservedSystemCPUs": 0,
}


def written(labels=None, taints=(), **spec):
    found = a_class(**spec).spec
    return user_data(CLUSTER, found, machine(M5, found), labels or {"team": "a"}, taints)


def parts(text):
    message = email.message_from_string(text)
    assert message.defects == []
    return [(part.get_content_type(), part.get_payload(decode=True).decode()) for part in message.get_payload()]


def node_config(**kubelet):
    return yaml.safe_dump({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {"kubelet": kubelet}})


def ours(text):
    return yaml.safe_load(parts(text)[-1][1])["spec"]["kubelet"]["config"]


@FAMILIES
def test_the_defaults_are_stated(family):
    labels = {"team": "a", "a.b/c": "", "node-role.kubernetes.io/worker": "", "topology.k8s.aws/zone-id": "use1-az6"}
    taints = [Taint("a.b/gpu", "NoSchedule"), Taint("a.b/gpu", "NoExecute", "true")]
    read = boot.read(written(labels, taints, **family))
    assert list(read.cluster.values())[:3] == ["test", "https://127.0.0.1", "dGVzdA=="]
    assert read.labels == {"team": "a", "a.b/c": "", "topology.k8s.aws/zone-id": "use1-az6"}
    assert [(t["key"], t.get("value", ""), t["effect"]) for t in read.taints] == [
        ("a.b/gpu", "", "NoSchedule"),
        ("a.b/gpu", "true", "NoExecute"),
    ]
    assert (read.max_pods, read.reserved_cpus, read.raid0) == (29, None, False)
    assert read.kube_reserved == {"cpu": "70m", "memory": "574Mi", "ephemeral-storage": "1Gi"}
    assert read.system_reserved == {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}
    assert read.eviction_hard == {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}


@pytest.mark.parametrize(("family", "memory"), [({}, "574Mi"), (BOTTLEROCKET, "475Mi")])
def test_the_kubelet_block(family, memory):
    kubelet = PINNING | {
        "maxPods": 110,
        "podsPerCore": 10,
        "kubeReserved": {"cpu": 0.5},
        "systemReserved": {"memory": "200Mi"},
        "evictionHard": {"memory.available": "5%"},
    }
    read = boot.read(written(kubelet=kubelet, instanceStorePolicy="RAID0", **family))
    assert (read.max_pods, read.reserved_cpus, read.raid0) == (20, "0", True)
    assert read.kube_reserved == {"cpu": "500m", "memory": memory, "ephemeral-storage": "1Gi"}
    assert (read.system_reserved["memory"], read.eviction_hard["memory.available"]) == ("200Mi", "5%")


def test_pinning_and_instance_store_in_each_family_s_words():
    config = ours(written(kubelet=PINNING))
    assert (config["cpuManagerPolicy"], config["cpuManagerPolicyOptions"]) == ("static", {"full-pcpus-only": "true"})
    settings = tomllib.loads(written(kubelet=PINNING, instanceStorePolicy="RAID0", **BOTTLEROCKET))["settings"]
    own = settings["kubernetes"]
    assert (own["cpu-manager-policy"], own["cpu-manager-policy-options"]) == ("static", ["full-pcpus-only"])
    assert [" ".join(words) for words in settings["bootstrap-commands"]["000-instance-store"]["commands"]] == [
        "apiclient ephemeral-storage init",
        "apiclient ephemeral-storage bind --dirs /var/lib/containerd /var/lib/kubelet /var/log/pods",
    ]


@pytest.mark.parametrize("value", ["y", "N", "1e3", "0o17", "08"])
def test_text_that_go_would_take_for_something_else_is_quoted(value):
    assert f"value: '{value}'" in written(taints=[Taint("a", "NoSchedule", value)])


@pytest.mark.parametrize(
    ("content_type", "text"),
    [
        ("text/x-shellscript", "#!/bin/bash\necho hello\n"),
        ("text/x-shellscript", 'echo "note: this is also a YAML map"\n'),
        ("text/x-shellscript", "#!/bin/bash\necho 'grüße, 世界 =3D' \n" + "é" * 200),
        (
            "text/x-shellscript",
            "#!/bin/sh\nFrom here\n--//\nContent-Type: application/node.eks.aws\n\n{{ $x }}\n--//--\n",
        ),
        ("text/x-shellscript", f"#!/bin/sh\ncat <<EOF\n{node_config(flags=['--max-pods=1'])}EOF\n"),
        ("text/cloud-config", "#cloud-config\nruncmd: [date]\n"),
        ("application/node.eks.aws", "---\n# für uns\n" + node_config(config={"registryPullQPS": 9})),
    ],
    ids=["script", "map-like", "non-ascii", "mime-like", "here-document", "cloud-config", "node-config"],
)
def test_the_user_s_text_comes_first_and_unchanged(content_type, text):
    whole = written(userData=text)
    assert whole.isascii()
    assert parts(whole)[:-1] == [(content_type, text)]
    assert boot.read(whole).max_pods == 29


def test_the_user_s_mime_parts_are_kept_and_our_settings_win():
    config = node_config(
        config={"maxPods": 5, "systemReserved": {"cpu": "1"}, "registerWithTaints": []},
        flags=["--node-labels=own=yes,team=b", "--kube-reserved-cgroup=/runtime"],
    )
    text = (
        'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n'
        "--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho ü\n"
        "--B\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nZWNobyDDvA==\n"
        f"--B\nContent-Type: application/node.eks.aws\n\n{config}\n--B--\n"
    )
    whole = written(taints=[Taint("a", "NoSchedule")], userData="\n" + text)
    assert [body for _, body in parts(whole)[:-1]] == ["#!/bin/sh\necho ü", "echo ü", config]
    read = boot.read(whole)
    assert (read.max_pods, read.system_reserved["cpu"], len(read.taints)) == (29, "0", 1)
    assert read.labels == {"own": "yes", "team": "a"}
    single = written(userData="Content-Type: text/cloud-boothook\n\necho early\n")
    assert parts(single)[:-1] == [("text/cloud-boothook", "echo early\n")]


def test_the_user_s_toml_is_kept_and_our_settings_win():
    text = """
        [settings]
        motd = "grüße \\"]\\n[settings.kubernetes]"
        [settings.kubernetes]
        cluster-name = "other"
        max-pods = 5
        registry-qps = 9
        node-labels = {own = "yes", team = "b"}
        system-reserved = {cpu = "1"}
    """
    whole = written(userData=text, **BOTTLEROCKET)
    settings, read = tomllib.loads(whole)["settings"], boot.read(whole)
    assert (settings["motd"], settings["kubernetes"]["registry-qps"]) == ('grüße "]\n[settings.kubernetes]', 9)
    assert (read.cluster["name"], read.max_pods, read.system_reserved["cpu"]) == ("test", 29, "0")
    assert read.labels == {"own": "yes", "team": "a"}


@pytest.mark.parametrize(
    ("family", "text", "reason"),
    [
        ({}, node_config(flags=["--v=2 --max-pods=5"]), "--max-pods would override the plan"),
        ({}, node_config(flags=["--register-with-taints=a:NoSchedule"]), "--register-with-taints would override"),
        ({}, node_config(config={"podsPerCore": 2}), "podsPerCore belongs in spec.kubelet"),
        ({}, node_config(config={"cpuManagerPolicy": "static"}), "cpuManagerPolicy belongs in spec.kubelet"),
        ({}, node_config(config={"reservedSystemCPUs": "0"}), "reservedSystemCPUs belongs in spec.kubelet"),
        ({}, node_config(config=[1]), "spec.kubelet.config must be a map"),
        ({}, node_config() + " oops: [", "the NodeConfig is not YAML"),
        ({}, f"{node_config()}---\n{node_config()}", "must be one node.eks.aws/v1alpha1 NodeConfig"),
        ({}, 'Content-Type: multipart/mixed; boundary="A"\n\n--B\n\necho\n--B--', "no part with the boundary"),
        (BOTTLEROCKET, "settings = 1", "settings must be a map"),
        (BOTTLEROCKET, "settings.kubernetes.node-labels = []", "settings.kubernetes.node-labels must be a map"),
        (BOTTLEROCKET, "settings.kubernetes.cpu-manager-policy = 'static'", "cpu-manager-policy belongs in"),
    ],
    ids=range(12),
)
def test_what_would_break_the_boot_or_the_plan_is_refused(family, text, reason):
    with pytest.raises(InputError, match=reason):
        custom.check(a_class(userData=text, **family).spec)


def test_refused_user_data_makes_the_class_not_ready(cloud):
    resolved = cloud.resolve(a_class(userData=node_config(flags=["--max-pods=5"])))
    assert resolved.problem == "userData: --max-pods would override the plan; use spec.kubelet, or the pool's taints"
