"""Stand-ins for other projects' CRDs. They accept any object."""


def definition(kind, api_version, scope="Namespaced", *, status=True):
    group, _, version = api_version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    served |= {"subresources": {"status": {}}} if status else {}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    approval = {"annotations": {"api-approved.kubernetes.io": "unapproved"}} if group.endswith("k8s.io") else {}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"} | approval,
        "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
    }
