"""`tidepack commitments`, through boto3 and over HTTP."""

import jsonschema
import pytest
import yaml

from tests.harness.ec2.commitments import CommitmentsApi
from tests.reports.support import invoke
from tidepack.manifests.crds.commitments import read_commitment
from tidepack.manifests.crds.definitions import definitions
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError

RESERVED, RATES = "ec2:DescribeReservedInstances", "savingsplans:DescribeSavingsPlanRates"
END = "2031-03-01T00:00:00Z"


@pytest.fixture
def account(monkeypatch):
    with CommitmentsApi((RESERVED, "savingsplans:DescribeSavingsPlans", RATES)) as api:
        monkeypatch.setenv("AWS_ENDPOINT_URL", api.url)
        monkeypatch.setenv("TIDEPACK_REGION", "us-east-1")
        yield api


def test_it_drafts_the_share_of_what_covers_linux_nodes_here(account):
    rates = {"c5.large": 0.062, "m5.large": 0.071, "m5.xlarge": 0.142}
    account.reserve("a", "m5.xlarge", 10, upfront=876.0, hourly=0.02)
    account.reserve("b", "c5.large", 3, hourly=0.054, zone="us-east-1b", ProductDescription="Linux/UNIX (Amazon VPC)")
    account.reserve("old", "m4.large", 1, State="retired")
    account.reserve("windows", "m5.large", 1, ProductDescription="Windows")
    account.reserve("alone", "m5.large", 1, InstanceTenancy="dedicated")
    account.plan("ml", 3, {}, "SageMaker")
    account.plan("abroad", 3, {"m5.large": 0.06}, "EC2Instance", region="eu-west-1", ec2InstanceFamily="m5")
    account.plan("next", 9, rates, state="queued")
    account.plan("c", 20, rates)
    account.plan("d", 2.5, {"m5.large": 0.06}, "EC2Instance", region="us-east-1", ec2InstanceFamily="m5")

    done = invoke("commitments", "--share", "40%")

    drafts = list(yaml.safe_load_all(done.stdout))
    zonal = {"instanceType": "c5.large", "count": 1.2, "hourlyPrice": 0.054, "zone": "us-east-1b"}
    assert {draft["metadata"]["name"]: draft["spec"] for draft in drafts} == {
        "ri-a": {"end": END, "reservedInstances": {"instanceType": "m5.xlarge", "count": 4, "hourlyPrice": 0.12}},
        "ri-b": {"end": END, "reservedInstances": zonal},
        "sp-c": {"end": END, "savingsPlan": {"hourlyCommitment": 8, "rates": rates}},
        "sp-d": {
            "end": END,
            "savingsPlan": {"hourlyCommitment": 1, "instanceFamily": "m5", "rates": {"m5.large": 0.06}},
        },
    }
    assert [line.partition(" is left out")[0].split()[-1] for line in done.stderr.splitlines()] == [
        *("alone", "windows", "abroad", "ml")
    ]
    [crd] = [found["spec"] for found in definitions() if found["spec"]["names"]["kind"] == "Commitment"]
    for draft in drafts:
        jsonschema.validate(draft, crd["versions"][0]["schema"]["openAPIV3Schema"])
    assert [read_commitment(draft).commitment.hourly_cost for draft in drafts] == pytest.approx([0.48, 0.0648, 8, 1])
    assert done.exit_code == 0


def test_a_denied_api_leaves_the_other_and_says_so(account):
    account.reserve("a", "m5.large", 1, hourly=0.06)
    account.plan("c", 1, {"m5.large": 0.07})
    account.allowed.remove(RATES)
    done = invoke("commitments", "--share", "1")
    assert (done.exit_code, yaml.safe_load(done.stdout)["metadata"]["name"]) == (1, "ri-a")
    assert RATES in done.stderr

    account.allowed.remove(RESERVED)
    with pytest.raises(OutageError, match=RESERVED):
        invoke("commitments", "--share", "1")


def test_an_account_without_any_is_told_where_to_look(account):
    done = invoke("commitments", "--share", "0.5")
    assert (done.exit_code, done.stdout) == (0, "")
    assert "account that bought them" in done.stderr


@pytest.mark.parametrize("share", ["40", "0", "101%", "-5%", "nan", "0,4"])
def test_a_share_that_is_unclear_is_refused(account, share):
    with pytest.raises(InputError, match="--share"):
        invoke("commitments", "--share", share)
