"""Attribute a blend score to its signals."""

from collections.abc import Iterable
from math import exp, log

from recommender.ranking.codec import BOOST_OFFSET, BOOST_VALUES, HEAD_SIZE, SCORE_VALUES, BlendList
from recommender.ranking.scoring import History, iter_score_tiers, select_score_column
from recommender.ranking.sequence import SequenceModel


def compute_signal_shares(
    history: History, target: int, sequence_model: SequenceModel | None
) -> dict[str, float]:
    """Return each signal's unnormalized share of the score of `target`, or {} if it is not a candidate.

    The current page's signals sum to 1. "pair" and "earlier" get the amounts by which they raise that.
    """
    tiers = list(iter_score_tiers(history, False, sequence_model))
    if (tier := next((tier for tier in tiers if target in tier[0]), None)) is None:
        return {}
    current_list, (index_by_page, scores) = history[-1][1], tier
    if not isinstance(current_list, BlendList) or target not in current_list.targets[:HEAD_SIZE]:
        return {"earlier": 1.0}
    head_index = current_list.targets.index(target)
    base_scores = [SCORE_VALUES[score] for score in current_list.get_scores(select_score_column(history))]
    total_boost, trigram_boost = scores[index_by_page[target]] - base_scores[head_index], 0.0
    if tier is not tiers[-1]:
        # The sequence model has its own scale, so compare probabilities.
        total_boost += _compute_log_sum_exp(base_scores) - _compute_log_sum_exp(scores)
    elif len(history) > 1:
        trigrams = dict(current_list.find_trigrams(history[-2][0]))
        trigram_boost = BOOST_VALUES[trigrams.get(head_index, BOOST_OFFSET)]
    history_boost = round(total_boost - trigram_boost, 9)
    trigram_factor, history_factor = exp(max(trigram_boost, 0)), exp(max(history_boost, 0))
    boost_shares = {"pair": trigram_factor - 1, "earlier": trigram_factor * (history_factor - 1)}
    return current_list.get_shares(head_index) | boost_shares


def _compute_log_sum_exp(scores: Iterable[float]) -> float:
    return log(sum(map(exp, scores)))
