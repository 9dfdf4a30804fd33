"""Seeded catalogs as broad as a real region's, grown from the built-in sample."""

import random

from msgspec.structs import replace

from tidepack.manifests.files.catalog import make_catalog, read_catalog, with_prices

_SERIES = ("", "d", "n", "dn", "e", "z", "b", "en")


def broad(seed=0, *, spot=False):
    """Each sample family in eight series, about a thousand types. With `spot`, each zone has its own spot prices."""
    rng, types, markups = random.Random(seed), [], {}
    for kind in read_catalog(None).types:
        family, size = kind.name.split(".")
        for series in _SERIES:
            # As at EC2, a series has one price for a vCPU in all its sizes.
            markup = markups.setdefault((family, series), rng.uniform(0.95, 1.5))
            price = round(kind.on_demand_price * markup, 5)
            zones = kind.zones if rng.random() < 0.9 else tuple(sorted(rng.sample(kind.zones, len(kind.zones) - 1)))
            offers = {zone: round(price * rng.uniform(0.28, 0.6), 5) for zone in zones} if spot else {}
            name = f"{family}x{series}.{size}" if series else kind.name
            types.append(replace(kind, name=name, zones=zones, on_demand_price=price, spot_prices=offers))
    return make_catalog(types)


def with_spot_prices(catalog, seed=0):
    """Each type gets one spot price for all its zones, which is what a catalog file can hold."""
    rng = random.Random(seed)
    prices = {
        kind.name: (None, round((kind.on_demand_price or 0) * rng.uniform(0.28, 0.6), 5)) for kind in catalog.types
    }
    return make_catalog([with_prices(kind, prices) for kind in catalog.types])
