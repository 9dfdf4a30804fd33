"""The invariants of capacity reservations, checked as the judge checks the others."""

from tidepack.model import labels as keys
from tidepack.simulation.apiserver.pods import is_active, is_daemon, labels_of
from tidepack.simulation.apiserver.storage import is_deleting, key_of
from tidepack.simulation.cloud.ec2 import Machine
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.judge import LONGEST_WAIT_SECONDS, Invariant, Judge

_CHECK_SECONDS = 30


def judge_reservations(cluster: SimulatedCluster, judge: Judge) -> None:
    api, ec2, clock = cluster.api, cluster.ec2, cluster.clock

    def check_labels() -> None:
        for machine in ec2.running.values():
            node, since = api.nodes.items.get(machine.node_name), machine.billed_from or machine.instance.launched
            if node and not is_deleting(node) and clock.time() - since > LONGEST_WAIT_SECONDS:
                stated, actual = labels_of(node).get(keys.RESERVATION_ID, ""), machine.instance.reservation
                if stated != actual or bool(actual) != (labels_of(node).get(keys.CAPACITY_TYPE) == keys.RESERVED):
                    message = f"Its labels disagree with EC2, where it is in {actual or 'no reservation'}."
                    judge.report(Invariant.RESERVATION_MISLABELLED, machine.node_name, message)

    def check_drained(machine: Machine) -> None:
        if machine.reclaimed and ec2.reservations.is_expiring(machine.instance.reservation):
            for pod in api.pods_on[machine.node_name].values():
                if is_active(pod) and not is_daemon(pod):
                    message = f"Pod {key_of(pod)} still ran there when EC2 took back {machine.instance.reservation}."
                    judge.report(Invariant.BLOCK_NOT_DRAINED, machine.node_name, message)

    clock.every(_CHECK_SECONDS, check_labels)
    ec2.observers.append(check_drained)
