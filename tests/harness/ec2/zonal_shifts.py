"""Application Recovery Controller's zonal shifts, for the EKS cluster."""

import time

from tests.harness.ec2.wire import ZONE_IDS, AwsError


class ZonalShifts:
    def __init__(self, aws):
        self._aws = aws
        self._active = {}  # whether each is an autoshift, by zone

    def start(self, zone, *, auto=False):
        """Also turns zonal shift on for the cluster, which registers it with the service."""
        self._aws.cluster["zonalShiftConfig"] = {"enabled": True}
        self._active[zone] = auto

    def end(self, zone):
        del self._active[zone]

    def get_managed_resource(self, params):
        cluster, now = self._aws.cluster, time.time()
        if params["resourceIdentifier"] != cluster["arn"] or not cluster.get("zonalShiftConfig", {}).get("enabled"):
            raise AwsError("ResourceNotFoundException", "The resource is not registered for zonal shift.", 404)
        # Only one shift is in effect at a time, and a person's takes precedence over an autoshift.
        applied = min(self._active, key=self._active.get, default=None)
        weights = {zone_id: float(zone != applied) for zone, zone_id in ZONE_IDS.items()}
        reply = {"arn": cluster["arn"], "name": cluster["name"], "appliedWeights": weights}
        reply |= {"zonalShifts": [], "autoshifts": []}
        for zone, auto in self._active.items():
            status = "APPLIED" if zone == applied else "NOT_APPLIED"
            shift = {"awayFrom": ZONE_IDS[zone], "appliedStatus": status, "startTime": now}
            if auto:
                reply["autoshifts"].append(shift)
            else:
                own = {"zonalShiftId": f"shift-{zone}", "resourceIdentifier": cluster["arn"], "comment": "a test"}
                reply["zonalShifts"].append(shift | own | {"expiryTime": now + 3600, "shiftType": "ZONAL_SHIFT"})
        return reply
