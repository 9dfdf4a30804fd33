"""Commitments as manifests."""


def _commitment(name, end, **spec):
    spec |= {"end": end} if end else {}
    return {"apiVersion": "tidepack.dev/v1", "kind": "Commitment", "metadata": {"name": name}, "spec": spec}


def reserved(instance_type="m5.large", count=1, price=0.06, *, name="ri", end="", **more):
    spec = {"instanceType": instance_type, "count": count, "hourlyPrice": price}
    return _commitment(name, end, reservedInstances=spec | more)


def savings_plan(hourly, *, name="plan", end="", **terms):
    return _commitment(name, end, savingsPlan={"hourlyCommitment": hourly} | (terms or {"discount": "25%"}))


def figures(billing):
    return billing["listCost"], billing["billedCost"], billing["unusedCommitment"]
