import csv
import io
import json
import os
import subprocess
import sys

import pytest
import yaml
from msgspec.structs import replace

from benchmarks.workloads import deployment, node_class, pool, requirement
from tests.adapters.aws.support import NOTHING, TYPES, ZONE, adapter
from tests.harness.ec2 import ZONES
from tests.harness.ec2.backend import environment
from tidepack.manifests.files.catalog import read_catalog, write_catalog
from tidepack.model.kubelet import machine
from tidepack.model.nodeclasses import default_node_class
from tidepack.ports.errors import OutageError


def by_name(catalog):
    return {kind.name: kind for kind in catalog.types}


def test_types_offerings_and_prices_are_paged(aws, cloud):
    aws.withdraw("c5.large", ZONE)
    aws.set_page_size(2)
    types = by_name(cloud.catalog(NOTHING))
    assert {name: kind.on_demand_price for name, kind in types.items()} == {name: aws.price(name) for name in TYPES}
    assert types["c5.large"].spot_prices == {zone: aws.price("c5.large", zone, "spot") for zone in ZONES[1:]}
    assert (types["c5.large"].zones, types["m6g.large"].arch) == (ZONES[1:], "arm64")
    allocatable = machine(types["m5.large"], default_node_class("default").spec).allocatable
    assert (allocatable["cpu"], allocatable["memory"], allocatable["pods"]) == (1930, 6903 << 20, 29)
    assert types["m5.large"].labels()["karpenter.k8s.aws/instance-network-bandwidth"] == "750"
    gpu = types["g4dn.xlarge"]
    assert (gpu.devices, gpu.gpu_name, gpu.gpu_memory_mib, gpu.local_nvme_gb) == (
        {"nvidia.com/gpu": 1},
        "t4",
        16384,
        125,
    )


def test_neuron_devices_and_metal(aws, cloud, tmp_path):
    (path := tmp_path / "types.csv").write_text(
        f"name,zones,on_demand_price,spot_price\ninf2.xlarge,{ZONE},0.75,\nm5.metal,{ZONE},4.608,\n"
    )
    aws.reset(catalog=path)
    neuron, metal = cloud.catalog(NOTHING).types
    assert neuron.devices == {"aws.amazon.com/neuron": 1, "aws.amazon.com/neuroncore": 2}
    assert (neuron.image_variant, metal.on_demand_price, metal.hypervisor) == ("neuron", 4.608, "")


def test_the_csv_carries_every_label_and_device_of_the_live_catalog(aws, cloud, tmp_path):
    rows = "".join(
        f"{name},{' '.join(ZONES)},1,\n" for name in ("inf2.xlarge", "inf1.xlarge", "g5.xlarge", "m5.metal", "t3.nano")
    )
    (path := tmp_path / "types.csv").write_text("name,zones,on_demand_price,spot_price\n" + rows)
    aws.reset(catalog=path)
    live = cloud.catalog(NOTHING)
    path.write_text(write_catalog(live))
    assert read_catalog(str(path)).types == live.types


def test_the_last_good_prices_are_kept_and_soon_asked_for_again(aws, cloud, catalog):
    last = replace(catalog, fetched=5)
    aws.set_price(9, "m5.large", capacity_type="*")
    aws.forbid.add("pricing:GetProducts")
    partial = cloud.catalog(last)
    m5 = by_name(partial)["m5.large"]
    assert (m5.on_demand_price, m5.spot_prices[ZONE], partial.fetched) == (0.096, 9, 5)
    assert by_name(cloud.catalog(NOTHING))["m5.large"].on_demand_price is None
    aws.fail_next("DescribeSpotPriceHistory", "InternalError", times=6)
    assert cloud.catalog(last) == last
    aws.forbid = {"ec2:DescribeInstanceTypeOfferings"}
    with pytest.raises(OutageError):
        cloud.catalog(last)


def test_a_price_file_overrides_what_it_names(aws, tmp_path):
    (path := tmp_path / "prices.csv").write_text("name,on_demand_price,spot_price\nm5.large,0.05,\nc5.large,,0.01\n")
    types = by_name(adapter(price_file=str(path)).catalog(NOTHING))
    assert [types[name].on_demand_price for name in ("m5.large", "c5.large")] == [0.05, 0.085]
    assert [types[name].spot_prices[ZONE] for name in ("m5.large", "c5.large")] == [
        aws.price("m5.large", ZONE, "spot"),
        0.01,
    ]


def test_the_command_against_plain_moto_and_a_plan_from_its_output(aws, tmp_path):
    def tidepack(*arguments, text=None):
        command = [sys.executable, "-m", "tidepack_workers", *arguments]
        done = subprocess.run(
            command, input=text, env=os.environ | environment(aws.moto.url), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    printed = tidepack("catalog", "--region", "us-east-1")
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(printed.stdout))}
    assert (len(rows) > 500, aws.calls) == (True, [])
    assert [rows["m5.large"][column] for column in ("vcpus", "memory_mib", "on_demand_price")] == ["2", "8192", ""]
    assert "us-east-1a=use1-az6" in rows["m5.large"]["zone_ids"].split()
    assert "have no on-demand price" in printed.stderr
    assert "every spot price is the same" in printed.stderr
    (path := tmp_path / "types.csv").write_text(printed.stdout)
    only = [
        requirement("karpenter.sh/capacity-type", "spot"),
        requirement("node.kubernetes.io/instance-type", "m5.large"),
    ]
    manifests = yaml.safe_dump_all([pool(requirements=only), node_class(), deployment("web", 4, "900m")])
    plan = json.loads(tidepack("plan", "-f", "-", "--catalog", str(path), "-o", "json", text=manifests).stdout)
    assert [node["instanceType"] for node in plan["nodes"]] == ["m5.large"] * 2
