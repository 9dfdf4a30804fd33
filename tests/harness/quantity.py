"""Kubernetes quantities, as exact fractions."""

import functools
import re
from fractions import Fraction

SCALES = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000), "": 1}
SCALES |= {suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)}
SCALES |= {f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTPE", 1)}


@functools.lru_cache(maxsize=8192)
def quantity(text):
    match = re.fullmatch(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([a-zA-Z]*)", str(text))
    if not match or match[2] not in SCALES:
        raise ValueError(f"{text!r} is not a quantity")
    return Fraction(match[1]) * SCALES[match[2]]
