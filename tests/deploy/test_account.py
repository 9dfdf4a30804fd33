"""The CloudFormation template and the Terraform module."""

import json
import re
import shutil
import subprocess
import sys

from tests.deploy import terraform
from tests.deploy.test_chart import render
from tests.harness.ec2.controller_policy import TEMPLATE, controller_policy, template
from tests.harness.ec2.wire import ACCOUNT, REGION
from tests.harness.system import ROOT
from tests.harness.tools import require

# The resources of release 0.1.0, each with the properties whose change would make CloudFormation replace it.
RELEASED = {
    "NodeRole": {"Path": None},
    "NodeAccess": {"ClusterName": "${ClusterName}", "PrincipalArn": "${NodeRole.Arn}", "Type": "EC2_LINUX"},
    "ControllerPolicy": {"ManagedPolicyName": None, "Description": None, "Path": None},
    "ControllerRole": {"RoleName": None, "Path": None},
    "ControllerIdentity": {"Namespace": "${Namespace}", "ServiceAccount": "${ServiceAccount}"},
    "InterruptionQueue": {"QueueName": "tidepack-${ClusterName}", "FifoQueue": None},
    "InterruptionQueuePolicy": {},
    "InstanceEvents": {"Name": None},
    "HealthEvents": {"Name": None},
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_cfn_lint():
    assert run(sys.executable, "-c", "from cfnlint.runner import main; main()", "-t", TEMPLATE) == ""


def test_an_update_of_an_existing_stack_replaces_nothing():
    resources, parameters = template()["Resources"], template()["Parameters"]
    for name, fixed in RELEASED.items():
        assert {key: resources[name]["Properties"].get(key) for key in fixed} == fixed
    condition, default_name, _ = resources["NodeRole"]["Properties"]["RoleName"]["If"]
    assert template()["Conditions"][condition] == {"Equals": ["${NodeRoleName}", parameters["NodeRoleName"]["Default"]]}
    assert default_name == "tidepack-node-${ClusterName}"
    assert [name for name, parameter in parameters.items() if "Default" not in parameter] == ["ClusterName"]


def test_the_docs_give_each_cluster_a_stack_of_its_own():
    pages = "".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    assert set(re.findall(r"--stack-name (\S+)", pages)) == {"$STACK"}
    assert re.search(r"STACK=tidepack-\$\{CLUSTER", pages)


def test_the_uninstall_hook_gets_the_role_and_knows_the_cluster():
    objects = render("settings.region=eu-west-1,serviceAccount.annotations.role=ours")
    pod = objects["Job", "tidepack-uninstall"]["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == template()["Parameters"]["UninstallServiceAccount"]["Default"]
    assert objects["ServiceAccount", "tidepack-uninstall"]["metadata"]["annotations"]["role"] == "ours"
    assert [entry["value"] for entry in pod["containers"][0]["env"]] == ["test", "eu-west-1"]
    assert "instance-profiles" in pod["containers"][0]["command"]
    for values in ("settings.dryRun=true", "cleanup.instanceProfiles=false"):
        assert "instance-profiles" not in str(render(values)["Job", "tidepack-uninstall"])


def test_terraform_renders_the_policy_of_the_template(tmp_path):
    assert terraform.POLICY.read_text() == terraform.policy_text(), "run `make policy`"
    shutil.copy(terraform.POLICY, tmp_path / "policy")
    values = {"partition": "aws", "dns_suffix": "amazonaws.com", "region": REGION, "account": ACCOUNT}
    values |= {"cluster": "test", "node_role_arn": f"arn:aws:iam::{ACCOUNT}:role/test-node"}
    values |= {"queue_arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:test-interruptions"}
    expression = f'jsonencode(jsondecode(templatefile("policy", {json.dumps(values)})))'
    printed = run(require("tofu"), "console", input=expression, cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert json.loads(json.loads(printed)) == controller_policy()


def test_the_module_has_the_template_s_events_and_node_policies():
    module, resources = (terraform.MODULE / "main.tf").read_text(), template()["Resources"]
    wanted = [arn.rpartition("/")[2] for arn in resources["NodeRole"]["Properties"]["ManagedPolicyArns"]]
    for rule in (found for found in resources.values() if found["Type"] == "AWS::Events::Rule"):
        wanted += [value for values in rule["Properties"]["EventPattern"].values() for value in values]
    assert [name for name in wanted if f'"{name}"' not in module] == []


def test_the_module_passes_its_linters(tmp_path):
    """`tofu validate` and `tofu test` also need the provider, of over a gigabyte; docs/iam.md has their commands."""
    env = {"HOME": str(tmp_path)}
    run(require("tofu"), "fmt", "-check", "-recursive", terraform.MODULE, env=env)
    run(require("tflint"), f"--chdir={terraform.MODULE}", env=env)
