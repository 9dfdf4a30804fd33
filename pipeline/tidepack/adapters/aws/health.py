"""Reads EC2's status checks, and the zonal shifts of the EKS cluster."""

from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import filters, tolerating
from tidepack.ports.errors import OutageError

# The check of attached volumes is left out: it also fails for a pod's own volume, which a new node would not mend.
_STATUS_CHECKS = "system", "instance"
_SHIFTS = {"zonalShifts": "a zonal shift", "autoshifts": "a zonal autoshift"}


class AwsHealth(Account):
    _shiftable_arn: str | None = None  # the cluster's ARN; empty if zonal shift is off for it

    def failed_status_checks(self) -> dict[str, str]:
        failed: dict[str, str] = {}
        for check in _STATUS_CHECKS:  # filters are ANDed, so each check takes a call
            impaired = filters({f"{check}-status.status": ["impaired"]})
            for found in self._aws.pages(
                "ec2", "describe_instance_status", "InstanceStatuses", patience=1, Filters=impaired, MaxResults=1000
            ):
                failed.setdefault(found["InstanceId"], check)
        return failed

    def zonal_shifts(self) -> dict[str, str]:
        if arn := self._arn_if_shiftable():
            with tolerating("ResourceNotFound"):  # EKS has yet to register the cluster
                resource = self._aws.call("arc-zonal-shift", "get_managed_resource", resourceIdentifier=arn)
                return {
                    shift["awayFrom"]: kind
                    for field, kind in _SHIFTS.items()
                    for shift in resource.get(field, ())
                    if shift["appliedStatus"] == "APPLIED"
                }
        return {}

    def _arn_if_shiftable(self) -> str:
        """A cluster without zonal shift needs neither the permission nor a route to that service."""
        try:
            cluster = self._eks_cluster()
            self._shiftable_arn = cluster["arn"] if cluster.get("zonalShiftConfig", {}).get("enabled") else ""
        except OutageError:
            if self._shiftable_arn is None:
                raise
        return self._shiftable_arn
