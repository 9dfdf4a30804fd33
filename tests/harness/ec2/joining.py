"""What decides whether an instance joins the cluster, and what shows it: access entries, and the serial console."""

import base64

from tests.harness import user_data
from tests.harness.ec2.wire import AwsError

# By the image's family. The failures are worded as users of these images have reported them. The kubelet logs to the
# journal only, so a node that the API server turns away looks well here.
_BOOTED = {
    "al2023": (
        "[\x1b[0;32m  OK  \x1b[0m] Finished nodeadm-config.service - EKS Nodeadm Config.",
        "[    6.2] cloud-init[1829]: __init__.py[WARNING]: Unhandled unknown content-type (application/node.eks.aws)",
        "[\x1b[0;32m  OK  \x1b[0m] Started kubelet.service - Kubernetes Kubelet.",
    ),
    "bottlerocket": ("[  OK  ] Finished Bottlerocket userdata configuration system.", "[  OK  ] Started Kubelet."),
}
_UNREADABLE = {
    "al2023": (
        "[\x1b[0;1;31mFAILED\x1b[0m] Failed to start nodeadm-co…service - EKS Nodeadm Config.",
        "[\x1b[0;1;38;5;185mDEPEND\x1b[0m] Dependency failed for nodeadm-run.service - EKS Nodeadm Run.",
    ),
    "bottlerocket": (
        "[    3.9] early-boot-config[3439]: Provider error: Unable to serialize settings from instance user data: "
        "Error parsing TOML user data: TOML parse error at line 1, column 13",
        "[FAILED] Failed to start Bottlerocket userdata configuration system.",
        "[DEPEND] Dependency failed for Kubelet.",
    ),
}


class Joining:
    def __init__(self, aws):
        self._aws = aws
        self.access_entries = {aws.role_arn: "EC2_LINUX"}  # their types, by the role's ARN
        self.aws_auth = set()  # the roles in that ConfigMap, which no AWS call shows
        self.console = []  # further lines on every instance's console

    def admits(self, instance):
        """Whether the API server takes the instance's role for a node's. Tests of other things give it none."""
        profile = self._aws.moto.profile(instance.template.get("IamInstanceProfile", {}))
        roles = [role["Arn"] for role in profile["Roles"]] if profile else []
        return all(self.access_entries.get(role) == "EC2_LINUX" or role in self.aws_auth for role in roles)

    def list_access_entries(self, params):
        self._check_mode()
        return {"accessEntries": sorted(self.access_entries)}

    def describe_access_entry(self, params):
        self._check_mode()
        if (role := params["principalArn"]) not in self.access_entries:
            raise AwsError("ResourceNotFoundException", "The specified principalArn could not be found.", 404)
        entry = {"clusterName": params["clusterName"], "principalArn": role, "type": self.access_entries[role]}
        return {"accessEntry": entry}

    def _check_mode(self):
        if self._aws.cluster["accessConfig"]["authenticationMode"] == "CONFIG_MAP":
            message = "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP]."
            raise AwsError("InvalidRequestException", message)

    def get_console_output(self, params):
        (instance,) = self._aws.machines.visible([params["InstanceId"]])
        if params.get("Latest") and self._aws.spec(instance.type).get("Hypervisor") == "xen":
            raise AwsError("UnsupportedOperation", "Only Nitro instances have the latest console output")
        family = self._aws.images.by_id[instance.image].family
        try:
            lines = _BOOTED[user_data.read(instance.user_data, family).family]
        except user_data.BootFailure:
            lines = _UNREADABLE.get(family, ())
        text = "\r\n".join(("[    0.0] Linux version 6.1", *lines, *self.console))
        return {"InstanceId": instance.id, "Output": base64.b64encode(text.encode()).decode()}
