"""Direct and indirect rules over orders, scored by a model that is fitted to the shop.

An order matrix has one row per order, oldest first, and a 1 in the column of each item. A basket's score
for a target is the sum of its items' scores, so a request only adds stored numbers.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, vstack

from recommender.mining import rules
from recommender.mining.sparse import (
    Indices,
    Matrix,
    concatenate_ranges,
    filter_entries,
    get_row_indices,
    keep_top_entries,
    map_threaded,
    select_top_entries,
)

type Floats = NDArray[np.floating]

MAX_ORDER_ITEMS = 200
"""Larger orders are not mined: their pairs grow quadratically, and say little about any one item."""
MAX_TARGETS = 60
MIN_FREQUENT_ORDERS = 2
"""The orders that two items must share to be called frequently bought together."""
MIN_FIT_ORDERS = 1000
"""With fewer orders, no model is fitted and only frequent pairs make rules."""
MAX_VALIDATION_ORDERS = 4000
MAX_BASKET_ITEMS = 3
"""The model is fitted on baskets of one to this many items."""
# Half-lives of an order's weight, as fractions of the order count, so that they suit a shop of any size.
HALF_LIFE, TREND_HALF_LIFE = 0.3, 0.03
REGULARIZATION = 3.0
_WEIGHTED, _TREND = 1, 3
"""Indices in `_PairCounts.weights`."""
# Indirect rules mostly fill the lists of rare items. Rows sum to 1, in place of the division by max_T.
THRESHOLDS = rules.Thresholds(
    min_visits=0, min_confidence=0, min_indirect_confidence=0.002, alpha=0.9, max_rules_per_page=MAX_TARGETS
)


@dataclass(frozen=True)
class BasketRules:
    """Each item's rules, best first. Item `i` has those from `starts[i]` to `starts[i + 1]`."""

    starts: Indices
    targets: Indices
    scores: Floats
    is_frequent: NDArray[np.bool_]


@dataclass(frozen=True)
class _Candidates:
    starts: Indices
    targets: Indices
    order_counts: Floats
    features: Floats
    """(rules, features). The first feature is the logarithm of the rule's complex confidence."""


@dataclass(frozen=True)
class _Model:
    """log(score) is the first feature plus a quadratic form in the standardized features."""

    means: Floats
    deviations: Floats
    weights: Floats

    def expand_features(self, features: Floats) -> Floats:
        standardized = np.clip((features - self.means) / self.deviations, -6, 6)
        first, second = np.triu_indices(features.shape[1])
        # Scaled down, so that one penalty shrinks the products more than the linear terms.
        return np.hstack([standardized, 0.2 * standardized[:, first] * standardized[:, second]])

    def compute_log_scores(self, features: Floats) -> Floats:
        blocks = np.array_split(features, len(features) // 50_000 + 1)
        return np.concatenate([block[:, 0] + self.expand_features(block) @ self.weights for block in blocks])


class _PairCounts:
    """Weighted co-occurrence counts of the oldest `order_count` orders."""

    def __init__(self, orders: Matrix) -> None:
        self.orders, self.order_count = orders, 0
        ages, sizes = np.linspace(1, 0, orders.shape[0]), np.diff(orders.indptr) - 1.0
        recency = 0.5 ** (ages / HALF_LIFE)
        # Four weights for each order: 1, two that favour recent and small orders, and one for the trend.
        weights = [
            sizes**0,
            recency / sizes**0.5,
            recency / sizes**1.5,
            0.5 ** (ages / TREND_HALF_LIFE) / sizes**0.5,
        ]
        self.weights = np.array(weights, np.float32)
        # The weights are positive, so these store the same entries in the same sequence.
        self.matrices: list[Matrix] = [csr_array((orders.shape[1],) * 2, dtype=np.float32)] * 3

    def include_orders(self, order_count: int) -> None:
        span, self.order_count = slice(self.order_count, order_count), order_count
        orders = self.orders[span]
        by_item = orders.T.tocsr()

        def add_pairs(index: int) -> None:
            weights = self.weights[index, span][by_item.indices]
            weighted = csr_array((weights, by_item.indices, by_item.indptr), shape=by_item.shape)
            # It is symmetric, and transposing is the fastest way to sort a product's rows.
            self.matrices[index] = self.matrices[index] + (weighted @ orders).T.tocsr()

        list(map_threaded(add_pairs, range(len(self.matrices))))

    def get_scale(self, index: int) -> float:
        """The factor that gives the included orders a mean weight of 1."""
        return self.order_count / float(self.weights[index, : self.order_count].sum() or 1)

    def sum_item_weights(self, index: int) -> Floats:
        span = slice(self.order_count)
        return np.asarray(self.weights[index, span] @ self.orders[span] * self.get_scale(index))


def mine_baskets(orders: Matrix) -> BasketRules:
    sizes = np.diff(orders.indptr)
    orders = orders[(sizes >= 2) & (sizes <= MAX_ORDER_ITEMS)]
    pairs, order_count, model = _PairCounts(orders), orders.shape[0], None
    if can_fit := order_count >= MIN_FIT_ORDERS:
        pairs.include_orders(order_count - min(order_count // 6, MAX_VALIDATION_ORDERS))
        model = _fit_model(pairs, orders[pairs.order_count :])
    pairs.include_orders(order_count)
    candidates = _generate_candidates(
        pairs, np.arange(orders.shape[1]), 1 if can_fit else MIN_FREQUENT_ORDERS
    )
    scores = np.exp(model.compute_log_scores(candidates.features) if model else candidates.features[:, 0])
    matrix = csr_array((scores, candidates.targets, candidates.starts), shape=(orders.shape[1],) * 2)
    ranked, starts = select_top_entries(matrix, scores)
    is_frequent = candidates.order_counts >= MIN_FREQUENT_ORDERS
    return BasketRules(starts, candidates.targets[ranked], scores[ranked], is_frequent[ranked])


def _generate_candidates(pairs: _PairCounts, sources: Indices, min_order_count: int) -> _Candidates:
    """The rules from `sources`, which are sorted, with their features."""
    counts, weighted, _ = pairs.matrices
    popularity = pairs.sum_item_weights(_WEIGHTED) + 3
    direct = rules.compute_direct_rules(
        filter_entries(weighted, counts.data >= min_order_count), 0, THRESHOLDS
    )
    direct = keep_top_entries(direct, MAX_TARGETS, direct.data / popularity[direct.indices] ** 0.2)
    confidence_sums = direct.sum(axis=1) + 1e-3
    direct.data /= confidence_sums[get_row_indices(direct)]
    blocks = list(
        map_threaded(
            lambda block: rules.compute_complex_rules(direct, block, 1, THRESHOLDS),
            rules.split_sources(direct, sources),
        )
    )
    rows = np.concatenate([np.repeat(block.sources, np.diff(block.starts)) for block in blocks])
    targets = np.concatenate([block.targets for block in blocks])

    def get_rule_values(index: int) -> Floats:
        return np.asarray(pairs.matrices[index][rows, targets] * pairs.get_scale(index) if len(rows) else [])

    order_counts, weighted_counts, small_order_counts = map_threaded(
        get_rule_values, range(len(pairs.matrices))
    )
    columns = [
        np.concatenate([block.complex for block in blocks]) * confidence_sums[rows],
        np.concatenate([block.indirect for block in blocks]) + 1e-3,
        order_counts + 0.3,
        weighted_counts + 0.1,
        small_order_counts + 0.3,
        popularity[rows],
        popularity[targets],
        ((pairs.sum_item_weights(_TREND) + 3) / popularity)[targets],
        confidence_sums[rows],
        confidence_sums[targets],
    ]
    features = np.log(np.column_stack([column.astype(np.float32) for column in columns]))
    return _Candidates(np.searchsorted(rows, np.arange(len(popularity) + 1)), targets, order_counts, features)


def _sample_baskets(orders: Matrix) -> tuple[Matrix, Matrix]:
    """Split each order, in several ways, into a basket and the remaining items, whose weights sum to 1."""
    random = np.random.default_rng(0)
    rows, sizes = get_row_indices(orders), np.diff(orders.indptr)
    baskets, remainders = [], []
    for _ in range(2):
        ranks = np.argsort(np.lexsort((random.random(orders.nnz), rows))) - orders.indptr[rows]
        for basket_size in range(1, MAX_BASKET_ITEMS + 1):
            baskets.append(filter_entries(orders, ranks < basket_size)[sizes > basket_size])
            remainder = filter_entries(orders, ranks >= basket_size)[sizes > basket_size]
            remainder.data = 1 / np.diff(remainder.indptr)[get_row_indices(remainder)]
            remainders.append(remainder)
    return vstack(baskets, format="csr"), vstack(remainders, format="csr")


def _fit_model(pairs: _PairCounts, orders: Matrix) -> _Model | None:
    """Maximize the likelihood of the items of `orders`, under the rules of the older orders in `pairs`.

    Return None if no rule starts from those items.
    """
    baskets, remainders = _sample_baskets(orders)
    candidates = _generate_candidates(pairs, np.unique(baskets.indices), 1)

    # A cell is one target for one basket. Its score is the sum of the rules that lead to it.
    lengths = np.diff(candidates.starts)[baskets.indices]
    rule_indices = concatenate_ranges(candidates.starts[baskets.indices], lengths)
    keys = np.repeat(get_row_indices(baskets).astype(np.int64), lengths) * orders.shape[1]
    keys += candidates.targets[rule_indices]
    is_new = ~np.isin(keys, get_row_indices(baskets).astype(np.int64) * orders.shape[1] + baskets.indices)
    if not is_new.any():
        return None
    cells, cell_indices = np.unique(keys[is_new], return_inverse=True)
    cell_baskets, cell_targets = np.divmod(cells, orders.shape[1])
    labels = np.asarray(remainders[cell_baskets, cell_targets])
    basket_labels = np.bincount(cell_baskets, labels)[cell_baskets]
    cell_rules = csr_array(
        (np.ones(len(cell_indices)), (cell_indices, rule_indices[is_new])),
        shape=(len(cells), len(candidates.targets)),
    )

    features = candidates.features
    model = _Model(features.mean(axis=0), features.std(axis=0) + 0.05, np.zeros(0))
    expanded = model.expand_features(features)

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        log_scores = features[:, 0] + expanded @ weights.astype(np.float32)
        rule_scores = np.exp(np.clip(log_scores, -40, 40), dtype=np.float64)
        scores = cell_rules @ rule_scores
        totals = np.bincount(cell_baskets, scores)[cell_baskets]
        gradients = rule_scores * (cell_rules.T @ (basket_labels / totals - labels / scores))
        loss = REGULARIZATION * weights @ weights - labels @ np.log(scores / totals)
        return float(loss), gradients.astype(np.float32) @ expanded + 2 * REGULARIZATION * weights

    result = minimize(
        compute_loss, np.zeros(expanded.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 40}
    )
    return replace(model, weights=result.x.astype(np.float32))
