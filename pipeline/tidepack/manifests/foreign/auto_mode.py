"""EKS Auto Mode's NodeClass, and the NodePools that use it."""

from tidepack.manifests.common import Document
from tidepack.manifests.conform import type_info
from tidepack.manifests.crds.strict import unknown_fields
from tidepack.manifests.foreign.draft import NODE_CLASS, UNKNOWN, Draft, map_at, maps_in, requirement, stand_in_spec
from tidepack.manifests.foreign.karpenter import drop_reserved_tags
from tidepack.model import labels as keys
from tidepack.model.nodeclasses import NodeClassSpec

GROUP, KIND = "eks.amazonaws.com", "NodeClass"
COMPUTE_TYPE = f"{GROUP}/compute-type"
EBS_DRIVER = "ebs.csi.eks.amazonaws.com"
ADD_ONS = (
    "Auto Mode builds the VPC CNI, kube-proxy, DNS, the Pod Identity agent, the EBS driver and the device plugins into "
    "its nodes. tidepack's nodes need them as add-ons, whose DaemonSets take room."
)

_SIZE, _CPU = keys.INSTANCE + "size", keys.INSTANCE + "cpu"
_ON_THE_CNI = "set it on the VPC CNI add-on"
_IN_USER_DATA = "set it in the class's userData, under Bottlerocket's"
# For each field that tidepack lacks, what to do instead. A default value loses nothing.
_ELSEWHERE = {
    "snatPolicy": f"{_ON_THE_CNI}, as AWS_VPC_K8S_CNI_EXTERNALSNAT",
    "networkPolicy": f"{_ON_THE_CNI}, as NETWORK_POLICY_ENFORCING_MODE",
    "networkPolicyEventLogs": f"{_ON_THE_CNI}, as nodeAgent.enablePolicyEventLogs",
    "podSubnetSelectorTerms": "use the VPC CNI's custom networking, with an ENIConfig for each zone",
    "podSecurityGroupSelectorTerms": "use the VPC CNI's custom networking, with an ENIConfig for each zone",
    "certificateBundles": f"{_IN_USER_DATA} settings.pki",
    "advancedNetworking.httpsProxy": f"{_IN_USER_DATA} settings.network",
    "advancedNetworking.noProxy": f"{_IN_USER_DATA} settings.network",
    "advancedSecurity.fips": "select Bottlerocket's FIPS image with an ssmParameter",
}
_DEFAULTS = {
    "snatPolicy": "random",
    "networkPolicy": "defaultallow",
    "networkPolicyEventLogs": "disabled",
    "advancedSecurity.fips": "false",
}


def our_key(key: str) -> str:
    """The label that says the same on tidepack's nodes. Any other key is returned as it is."""
    if key.startswith(f"{GROUP}/instance-"):
        return keys.INSTANCE + key.removeprefix(f"{GROUP}/instance-")
    if key.startswith(f"{GROUP}/capacity-reservation-"):
        return key.replace(GROUP, "karpenter.k8s.aws", 1)
    return keys.NODE_CLASS if key == f"{GROUP}/nodeclass" else key


def owns(pool: Draft) -> bool:
    reference = map_at(pool.node_spec, "nodeClassRef")
    return reference.get("group") == GROUP or reference.get("kind") == KIND


def translate_pool(draft: Draft) -> None:
    node, metadata = draft.node_spec, map_at(draft.spec, "template", "metadata")
    node["nodeClassRef"] |= {"group": keys.GROUP, "kind": NODE_CLASS}
    # The add-ons' DaemonSets stay off nodes with this label, so ours must never have it.
    if labels := map_at(metadata, "labels"):
        metadata["labels"] = {our_key(key): value for key, value in labels.items() if key != COMPUTE_TYPE}
    for rule in maps_in(node, "requirements"):
        if rule.get("key") == COMPUTE_TYPE:
            node["requirements"].remove(rule)
        elif isinstance(rule.get("key"), str):
            rule["key"] = our_key(rule["key"])
    listed = [rule.get("key") for rule in maps_in(node, "requirements") if rule.get("operator") == "In"]
    if isinstance(node.setdefault("requirements", []), list) and not (keys.INSTANCE_TYPE in listed or _SIZE in listed):
        node["requirements"] += [requirement(_CPU, "Gt", 1), requirement(_SIZE, "NotIn", "nano", "micro", "small")]
        draft.notes.append("two requirements were added for the small types that Auto Mode never launches")
    for name, default in (("expireAfter", "336h"), ("terminationGracePeriod", "24h")):
        if name not in node:
            node[name] = default
            draft.notes.append(f"{name} is {default}, which is Auto Mode's default")


def translate_class(draft: Draft) -> None:
    theirs, draft.document["kind"] = draft.spec, NODE_CLASS
    if not isinstance(draft.document.get("spec", {}), dict):
        return
    carried = ("role", "instanceProfile", "subnetSelectorTerms", "securityGroupSelectorTerms", "tags")
    spec = draft.document["spec"] = {name: theirs.pop(name) for name in carried if name in theirs}
    spec |= bottlerocket(map_at(theirs, "ephemeralStorage"))
    if "associatePublicIPAddress" in (networking := map_at(theirs, "advancedNetworking")):
        spec["associatePublicIPAddress"] = networking.pop("associatePublicIPAddress")
    for name, value in theirs.items():
        grouped = isinstance(value, dict) and (name == "ephemeralStorage" or name.startswith("advanced"))
        for path, found in ({f"{name}.{key}": v for key, v in value.items()} if grouped else {name: value}).items():
            if path in _ELSEWHERE or grouped:
                if str(found).lower() != _DEFAULTS.get(path):
                    advice = _ELSEWHERE.get(path, "keep the nodes that need it on Auto Mode")
                    draft.losses.append(f"spec.{path[:80]}: tidepack does not support this field; {advice}")
            else:
                spec[name] = value  # it is reported as Karpenter's field of that name would be, or as a typo
    for name in ("subnetSelectorTerms", "securityGroupSelectorTerms"):
        if name not in spec:
            draft.obstacle = f"spec.{name} is missing; convert the output of `kubectl get nodeclasses -o yaml`"
            spec[name] = stand_in_spec()[name]
    if not (spec.get("role") or spec.get("instanceProfile")):
        spec["role"] = UNKNOWN
    draft.losses += unknown_fields(spec, type_info(NodeClassSpec), "spec", keep_typos=True)
    drop_reserved_tags(draft)
    draft.notes.append("its nodes run bottlerocket@latest; set instanceStorePolicy: RAID0 for pods to use local disks")


def bottlerocket(storage: Document) -> Document:
    """The image and disks that are closest to Auto Mode's. It takes the fields that it uses out of `storage`."""
    system = {"volumeSize": "4Gi", "volumeType": "gp3", "encrypted": True}
    system |= {"kmsKeyID": storage.pop("kmsKeyID")} if "kmsKeyID" in storage else {}
    data = system | {"volumeSize": storage.pop("size", "80Gi")}
    data |= {name: storage.pop(name) for name in ("iops", "throughput") if name in storage}
    return {
        "amiSelectorTerms": [{"alias": "bottlerocket@latest"}],
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": system}, {"deviceName": "/dev/xvdb", "ebs": data}],
    }
