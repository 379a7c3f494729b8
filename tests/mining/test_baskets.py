import numpy as np
import pytest
from scipy.sparse import csr_array

from recommender.mining.baskets import MAX_ORDER_ITEMS, MIN_FIT_ORDERS, mine_baskets


def mine_orders(orders, item_count):
    """Each item's {target: is_frequent}, best first."""
    matrix = np.zeros((len(orders), item_count), np.float32)
    for row, order in zip(matrix, orders, strict=True):
        row[list(order)] = 1
    rules = mine_baskets(csr_array(matrix))
    assert np.isfinite(rules.scores).all()
    spans = map(slice, rules.starts[:-1], rules.starts[1:])
    return [dict(zip(rules.targets[span].tolist(), rules.is_frequent[span], strict=True)) for span in spans]


def test_direct_rules_precede_indirect_ones():
    lists = mine_orders([(0, 1)] * 5 + [(0, 2)] * 2 + [(1, 3)] * 4, 4)
    assert list(lists[0].items()) == [(1, True), (2, True), (3, False)]


@pytest.mark.parametrize("orders", [[], [(0,)] * 3, [(0, 1), (1, 2)], [range(MAX_ORDER_ITEMS + 1)] * 3])
def test_single_and_oversized_orders_make_no_rule(orders):
    assert not any(mine_orders(orders, MAX_ORDER_ITEMS + 1))


def test_fitted_model_prefers_an_items_partner_to_the_bestseller():
    random = np.random.default_rng(0)
    orders = [
        {item, *[item ^ 1] * (random.random() < 0.6), *[100] * (random.random() < 0.3), random.integers(100)}
        for item in random.integers(100, size=3 * MIN_FIT_ORDERS)
    ]
    lists = mine_orders(orders, 101)
    assert sum(next(iter(lists[item])) == item ^ 1 for item in range(100)) >= 90


def test_recent_orders_outweigh_old_ones():
    assert list(mine_orders([(0, 1)] * 12 + [(0, 2)] * 10, 3)[0]) == [2, 1]


@pytest.mark.parametrize(
    "orders", [[(0, 1)] * MIN_FIT_ORDERS, [(2 * index, 2 * index + 1) for index in range(MIN_FIT_ORDERS)]]
)
def test_identical_or_disjoint_orders_can_be_mined(orders):
    assert list(mine_orders(orders, 2 * MIN_FIT_ORDERS)[0]) == [1]
