"""What the sandbox accepts and refuses before it starts anything."""

import json

import pytest
import yaml

from benchmarks import workloads
from tests.sandbox.account import REGION_CATALOG, OpenAccount
from tests.sandbox.directory import claimed
from tests.sandbox.inputs import read_pools_and_classes, read_settings, read_types
from tests.sandbox.run import run
from tests.sandbox.test_sandbox import CATALOG
from tidepack.model.base import InputError

POOL, CLASS, WEB = workloads.pool(), workloads.node_class(), workloads.deployment("web", 1)
FORMS = {
    "documents": yaml.safe_dump_all([POOL, CLASS, WEB]),
    "a List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [POOL, CLASS, WEB]}),
    "a scenario": json.dumps({"seconds": 1, "objects": [POOL, CLASS, WEB], "events": []}),
    "a scenario with a byte order mark": "\ufeff" + yaml.safe_dump({"objects": [POOL, CLASS, WEB]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_only_pools_and_classes_are_taken(tmp_path, form):
    (path := tmp_path / "objects").write_text(FORMS[form])
    objects, warnings = read_pools_and_classes([str(path)])
    assert ([found["kind"] for found in objects], warnings) == (["NodePool", "EC2NodeClass"], [])


@pytest.mark.parametrize(
    ("objects", "catalog", "message"),
    [
        ([WEB], CATALOG, "objects.json: there is no NodePool"),
        ([POOL], CATALOG, "NodePool general: spec.template.spec.nodeClassRef: no file holds the EC2NodeClass default"),
        ([POOL, workloads.node_class(role="")], CATALOG, "EC2NodeClass default: spec: set exactly one of role"),
        ({"objects": "none"}, CATALOG, "objects.json: objects: expected a list"),
        ([POOL, CLASS], CATALOG.replace("c5.large", "c5.huge"), "types.csv: c5.huge: the EC2 double has no"),
        ([POOL, CLASS], CATALOG.replace("1c", "1f"), "types.csv: c5.large: zones: the sandbox has"),
        ([POOL, CLASS], CATALOG.replace("4096", "8192"), "types.csv: c5.large: memory_mib: this type has 4096"),
    ],
)
def test_bad_input_is_named_and_nothing_is_made(tmp_path, capsys, objects, catalog, message):
    (tmp_path / "objects.json").write_text(json.dumps(objects))
    (tmp_path / "types.csv").write_text(catalog)
    assert run(tmp_path / "box", [str(tmp_path / "objects.json")], str(tmp_path / "types.csv"), 0) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "box").exists()


def test_a_kubeconfig_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "kubeconfig").write_text("theirs")
    with pytest.raises(InputError, match="kubeconfig exists already"), claimed(tmp_path):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_the_default_catalog_is_offered_whole_and_any_image_or_profile_is_found():
    with OpenAccount() as aws:
        types = read_types(str(REGION_CATALOG))
        listed = {(kind.name, zone): kind.on_demand_price for kind in types for zone in kind.zones}
        assert {key[:2]: price for key, price in aws.catalog.prices.items() if key[2] == "on-demand"} == listed
        for name in (
            "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/arm64/standard/amazon-eks-node-al2023-x-v1/image_id",
            "/aws/service/bottlerocket/aws-k8s-1.34/arm64/1.2.3/image_id",
        ):
            image = aws.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]
            assert aws.images.by_id[image].architecture == "arm64"
        assert aws.client("ssm").get_parameter(Name="/theirs/image")["Parameter"]["Value"] in aws.images.by_id
        assert aws.client("iam").get_role(RoleName="theirs")["Role"]["Arn"] in aws.joining.access_entries
        data = {"IamInstanceProfile": {"Name": "theirs"}}
        aws.client("ec2").create_launch_template(LaunchTemplateName="any", LaunchTemplateData=data)
        assert aws.client("iam").get_instance_profile(InstanceProfileName="theirs")["InstanceProfile"]["Roles"]


def test_only_valid_settings_of_the_pipeline_are_taken(tmp_path):
    (path := tmp_path / "settings.yaml").write_text("restartPrice: 0")
    assert read_settings(str(path)) == {"restart_price": "0"}  # tidepack converts the text when it starts
    for text, message in (("redisUrl: redis://x", "redisUrl: the sandbox takes only"), ("restartPrice: -1", "greater")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_settings(str(path))
