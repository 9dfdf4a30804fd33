"""Launch templates. Each has one version."""

import base64
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.harness.ec2.launch_options import check_template
from tests.harness.ec2.listing import check_tag_specifications, select, tag_list, tags_for
from tests.harness.ec2.wire import AwsError, new_id


@dataclass
class Template:
    id: str
    name: str
    data: dict
    tags: dict
    created: datetime

    @property
    def security_groups(self):
        interfaces = self.data.get("NetworkInterfaces", [])
        return self.data.get("SecurityGroupIds", []) + [g for nic in interfaces for g in nic.get("Groups", [])]


def decode_user_data(encoded):
    try:
        raw = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise AwsError("InvalidUserData.Malformed", "User data is not valid base64") from None
    if len(raw) > 16384:
        raise AwsError("InvalidUserData.Malformed", "User data is limited to 16384 bytes")
    return raw.decode(errors="replace")


class Templates:
    def __init__(self, pager):
        self._pager = pager
        self.by_id = {}

    def find(self, reference):
        """By the LaunchTemplateId or LaunchTemplateName in a request; None if there is none."""
        name = reference.get("LaunchTemplateName")
        by_name = (template for template in self.by_id.values() if template.name == name)
        return self.by_id.get(reference.get("LaunchTemplateId")) or next(by_name, None)

    def get(self, reference):
        if ("LaunchTemplateId" in reference) == ("LaunchTemplateName" in reference):
            raise AwsError("InvalidParameterCombination", "Give a launch template's id or its name")
        if template := self.find(reference):
            return template
        if name := reference.get("LaunchTemplateName"):
            raise AwsError("InvalidLaunchTemplateName.NotFoundException", f"Launch template {name} does not exist")
        raise AwsError("InvalidLaunchTemplateId.NotFound", f"{reference.get('LaunchTemplateId')} does not exist")

    def create_launch_template(self, params):
        name, data = params.get("LaunchTemplateName", ""), params.get("LaunchTemplateData")
        if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", name):
            raise AwsError("InvalidLaunchTemplateName.MalformedException", f"'{name}' is not a valid name")
        if self.find(params):
            raise AwsError("InvalidLaunchTemplateName.AlreadyExistsException", f"The name {name} is in use")
        if not data:
            raise AwsError("MissingParameter", "LaunchTemplateData is required")
        decode_user_data(data.get("UserData", ""))
        check_tag_specifications(params, {"launch-template"})
        check_tag_specifications(data, {"instance", "volume", "network-interface", "spot-instances-request"})
        if data.get("NetworkInterfaces") and (data.get("SecurityGroupIds") or data.get("SecurityGroups")):
            raise AwsError("InvalidParameterCombination", "With network interfaces, security groups belong in them")
        check_template(data)
        template = Template(new_id("lt"), name, data, tags_for(params, "launch-template"), datetime.now(UTC))
        self.by_id[template.id] = template
        return {"LaunchTemplate": _render(template)}

    def delete_launch_template(self, params):
        return {"LaunchTemplate": _render(self.by_id.pop(self.get(params).id))}

    def describe_launch_templates(self, params):
        named = [self.get({"LaunchTemplateId": value}) for value in params.get("LaunchTemplateIds", [])]
        named += [self.get({"LaunchTemplateName": value}) for value in params.get("LaunchTemplateNames", [])]
        fields = {"launch-template-name": lambda template: template.name}
        found = select(named or self.by_id.values(), params, fields, lambda template: template.tags)
        return self._pager.page("LaunchTemplates", found, params, lambda t: t.id, _render, most=200, least=1)

    def describe_launch_template_versions(self, params):
        template = self.get(params)
        version = {"VersionNumber": 1, "DefaultVersion": True, "LaunchTemplateData": template.data}
        return {"LaunchTemplateVersions": [_render(template) | version]}


def _render(template):
    return {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "CreateTime": template.created,
        "DefaultVersionNumber": 1,
        "LatestVersionNumber": 1,
        "Tags": tag_list(template.tags) or None,
    }
