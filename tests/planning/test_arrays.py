import numpy as np

from tidepack.planning.arrays import contenders, frontier


def test_leaving_out_all_but_the_contenders_never_changes_a_capped_frontier():
    rng, left_out = np.random.default_rng(0), 0
    for _ in range(200):
        room, price = rng.integers(-1, 6, (40, 3)).astype(float), rng.integers(1, 5, 40).astype(float)
        capped, rows = np.clip(room, 0, rng.integers(1, 7, 3)), contenders(room, price)
        assert rows[frontier(capped[rows], price[rows])].tolist() == frontier(capped, price).tolist()
        left_out += len(room) - len(rows)
    assert left_out > 200 * 10
