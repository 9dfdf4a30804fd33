"""The settings that disruption reads."""

import math
from typing import NamedTuple


class Thresholds(NamedTuple):
    """Each field is the setting of the same name in docs/configuration.md."""

    min_saving: float
    min_saving_per_hour: float
    min_node_age_seconds: float = 0
    repair_after_seconds: float = 600
    max_removed_share: float = 1
    removal_window_seconds: float = 0
    restart_price: float = 0
    max_restarts_per_hour: float = math.inf
    soft_taints: bool = True
