"""What DescribeInstanceTypes says of the features that a node class or a pod can ask for."""

from tidepack.adapters.aws.api import Json
from tidepack.model.resources import EFA_INTERFACES, NESTED_VIRTUALIZATION, NETWORK_CARDS, Resources


def features(info: Json) -> Resources:
    """It is empty for a type with one network card and none of them."""
    network = info["NetworkInfo"]
    cards = len(network.get("NetworkCards", ()))
    found = {
        EFA_INTERFACES: network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        NETWORK_CARDS: cards if cards > 1 else 0,
        NESTED_VIRTUALIZATION: int("nested-virtualization" in info["ProcessorInfo"].get("SupportedFeatures", ())),
    }
    return {name: count for name, count in found.items() if count}
