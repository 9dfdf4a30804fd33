"""The node class of an eksctl node group: its image, role, network, disks and kubelet."""

from msgspec import structs

from tidepack.manifests.common import Document
from tidepack.manifests.foreign.draft import Draft
from tidepack.manifests.foreign.eksctl_schema import ClusterConfig, NodeGroup, Volume
from tidepack.model.base import InputError, digest
from tidepack.model.nodeclasses import AL2023, BOTTLEROCKET, Kubelet

_FAMILIES = {"amazonlinux2023": AL2023, "amazonlinux2": "AL2", "bottlerocket": BOTTLEROCKET}
_CLUSTER_TAG = "alpha.eksctl.io/cluster-name"
_AUTOSCALER_TAGS = ("k8s.io/cluster-autoscaler/", "alpha.eksctl.io/", "eksctl.io/")


def class_spec(draft: Draft, cluster: ClusterConfig, group: NodeGroup, managed: bool, bottlerocket: object) -> Document:
    family = _FAMILIES.get(group.ami_family.lower(), group.ami_family)
    image = {"id": group.ami} if group.ami.startswith("ami-") else {"alias": f"{family.lower()}@latest"}
    tags = cluster.metadata.tags | group.tags | ({"Name": group.instance_name} if group.instance_name else {})
    ssh = group.ssh
    if ssh.allow or (ssh.allow is None and (ssh.public_key or ssh.public_key_name or ssh.public_key_path)):
        draft.losses.append("ssh: tidepack's nodes have no key pair; use Session Manager")
    if bottlerocket:
        draft.losses.append("bottlerocket: its settings are not converted; write them as TOML in the class's userData")
    if family == BOTTLEROCKET and group.pre_bootstrap_commands:
        draft.losses.append("preBootstrapCommands: Bottlerocket runs no script; use a bootstrap container")
    if group.override_bootstrap_command and not _is_node_config(group.override_bootstrap_command):
        advice = "move what else it does to preBootstrapCommands"
        draft.obstacle = f"overrideBootstrapCommand: tidepack joins its nodes itself; {advice}"
    spec = {
        "amiFamily": family,
        "amiSelectorTerms": [image],
        **_role(draft, cluster, group),
        "subnetSelectorTerms": _subnets(cluster, group),
        "securityGroupSelectorTerms": _security_groups(draft, cluster, group, managed),
        "blockDeviceMappings": _disks(group, family),
        "kubelet": _kubelet(draft, group),
        "userData": "" if family == BOTTLEROCKET else _user_data(group),
        "tags": {key: value for key, value in tags.items() if not key.startswith(_AUTOSCALER_TAGS)},
        "metadataOptions": {
            "httpTokens": "required" if group.disable_imds_v1 or group.disable_pod_imds else "optional",
            "httpPutResponseHopLimit": 1 if group.disable_pod_imds else 2,
        },
        "detailedMonitoring": group.enable_detailed_monitoring,
        "placementGroupSelector": group.placement.group_name and {"name": group.placement.group_name},
    }
    return {name: value for name, value in spec.items() if value or name == "securityGroupSelectorTerms"}


def _role(draft: Draft, cluster: ClusterConfig, group: NodeGroup) -> Document:
    iam = group.iam
    if iam.instance_profile_arn:
        return {"instanceProfile": iam.instance_profile_arn.rpartition("/")[2]}
    if iam.instance_role_arn:
        return {"role": iam.instance_role_arn.rpartition("/")[2]}
    # A role that eksctl made is deleted with its group, even if it has a name of the user's choosing.
    if iam.attach_policy or iam.attach_policy_arns or iam.with_addon_policies or iam.instance_role_permissions_boundary:
        draft.losses.append("iam: tidepack makes no role; give these policies to pods by Pod Identity")
    return {"role": f"tidepack-node-{cluster.metadata.name}"}


def _subnets(cluster: ClusterConfig, group: NodeGroup) -> list[Document]:
    known = cluster.vpc.subnets.private if group.private_networking else cluster.vpc.subnets.public
    terms: list[Document] = []
    for name in group.subnets or known:
        if name.startswith("subnet-") and name not in known:
            terms.append({"id": name})
        elif name not in known:
            raise InputError(f"subnets: {name[:80]} is neither an id nor a subnet of this kind under vpc.subnets")
        elif known[name].id:
            terms.append({"id": known[name].id})
        elif group.subnets:
            raise InputError(f"subnets: {name[:80]} has no id under vpc.subnets; add it there")
    role = "internal-elb" if group.private_networking else "elb"
    return terms or [{"tags": {_CLUSTER_TAG: cluster.metadata.name, f"kubernetes.io/role/{role}": "1"}}]


def _security_groups(draft: Draft, cluster: ClusterConfig, group: NodeGroup, managed: bool) -> list[Document]:
    """The cluster's own group takes the place of the one that eksctl makes for each unmanaged node group."""
    name, groups = cluster.metadata.name, group.security_groups
    terms: list[Document] = [{"id": attached} for attached in groups.attach_ids]
    if managed or groups.with_local:
        terms.append({"tags": {"aws:eks:cluster-name": name}})
    if not managed and groups.with_local:
        draft.notes.append("the cluster's security group takes the place of the one that goes with the node group")
    if not managed and groups.with_shared:
        made = {"tags": {_CLUSTER_TAG: name, "aws:cloudformation:logical-id": "ClusterSharedNodeSecurityGroup"}}
        terms.append({"id": shared} if (shared := cluster.vpc.shared_node_security_group) else made)
    return terms


def _disks(group: NodeGroup, family: str) -> list[Document]:
    def disk(device: str, volume: Volume) -> Document:
        ebs = {
            "volumeSize": f"{volume.volume_size}Gi",
            "volumeType": volume.volume_type,
            "encrypted": volume.volume_encrypted,
            "kmsKeyID": volume.volume_kms_key_id,
            "iops": volume.volume_iops,
            "throughput": volume.volume_throughput,
            "snapshotID": volume.snapshot_id,
        }
        return {"deviceName": device, "ebs": ebs}

    if not all(volume.volume_name for volume in group.additional_volumes):
        raise InputError("additionalVolumes: each needs a volumeName")
    more = [disk(volume.volume_name, volume) for volume in group.additional_volumes]
    if family != BOTTLEROCKET:
        return [disk(group.volume_name or "/dev/xvda", group), *more]
    system = Volume(4, volume_encrypted=group.volume_encrypted, volume_kms_key_id=group.volume_kms_key_id)
    return [disk("/dev/xvda", system), disk("/dev/xvdb", group), *more]


def _kubelet(draft: Draft, group: NodeGroup) -> Document:
    supported, kubelet = {field.encode_name for field in structs.fields(Kubelet)}, {}
    for name, value in group.kubelet_extra_config.items():
        if name in supported:
            kubelet[name] = value
        else:
            advice = "set it in a NodeConfig in the class's userData"
            draft.losses.append(f"kubeletExtraConfig.{name[:80]}: spec.kubelet lacks this field; {advice}")
    kubelet |= {"maxPods": group.max_pods_per_node} if group.max_pods_per_node else {}
    return kubelet | ({"clusterDNS": [group.cluster_dns]} if group.cluster_dns else {})


def _is_node_config(text: str) -> bool:
    return "node.eks.aws/" in text and not text.lstrip().startswith("#!")


def _user_data(group: NodeGroup) -> str:
    """Each command is a script of its own, as in eksctl, so that an `exit` in one does not skip the others."""
    scripts = (text if text.startswith("#!") else f"#!/bin/bash\n{text}" for text in group.pre_bootstrap_commands)
    parts = [("text/x-shellscript", script) for script in scripts]
    if _is_node_config(group.override_bootstrap_command):
        parts.append(("application/node.eks.aws", group.override_bootstrap_command))
    if len(parts) < 2:
        return "".join(f"{text.rstrip()}\n" for _, text in parts)
    boundary = digest(parts)
    body = "".join(f"--{boundary}\nContent-Type: {kind}\n\n{text.rstrip()}\n\n" for kind, text in parts)
    return f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{boundary}"\n\n{body}--{boundary}--\n'
