from dataclasses import replace

import numpy as np
import pytest

from recommender import explain, recommend_for
from recommender.mining import blend, evaluation, sequence
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.features import build_site_features
from recommender.mining.visits import Visits
from recommender.models.pages import Page, Status
from recommender.models.runs import RecommendationList
from recommender.pipeline import scheduler
from recommender.ranking.damping import compute_damping_factors
from recommender.ranking.scoring import rank_pages
from recommender.ranking.sequence import CHANNELS, CONTEXT_LENGTH, HIDDEN_SIZE, SequenceModel
from tests.mining.sites import PublishedSite, make_site_metadata
from tests.pipeline.site import add_visits

TOPIC_COUNT, CHAPTERS = 12, list(range(24, 36))
PAGE_COUNT, LAST_CHAPTER = CHAPTERS[-1] + 2, CHAPTERS[-1]
NEW_PAGE = PAGE_COUNT - 1


def simulate_long_visits(visit_count):
    """The first page decides the last one, with twelve common pages between them."""
    topics = np.random.default_rng(0).integers(TOPIC_COUNT, size=visit_count).tolist()
    return [[topic, *CHAPTERS, TOPIC_COUNT + topic] for topic in topics]


@pytest.fixture(scope="module", autouse=True)
def _scale_down_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequence, "MIN_LONG_STEPS", 500)
        patch.setattr(sequence, "BATCH_SIZE", 64)
        patch.setattr(blend, "TRAINING_STEPS", 500)
        patch.setattr(blend, "MAX_VALIDATION_STEPS", 300)
        yield


def fit_visits(lists):
    visits = Visits.from_lists(lists, PAGE_COUNT)
    return blend.fit_blend(count_cooccurrences(visits), visits, make_site_metadata(PAGE_COUNT))


@pytest.fixture(scope="module")
def fit():
    return fit_visits(simulate_long_visits(600))


def create_random_weights(page_count):
    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 0.4, (len(CHANNELS), page_count + 1, HIDDEN_SIZE)).astype(np.float32)
    return inputs, rng.normal(0, 0.3, (page_count, HIDDEN_SIZE + 1)).astype(np.float32)


def encode_model(inputs, outputs):
    page_ids = np.arange(len(outputs), dtype="<i4") + 100
    header = len(outputs).to_bytes(4, "little") + page_ids.tobytes() + b"\1" * len(outputs)
    return SequenceModel(header + sequence.quantize_embeddings(inputs, outputs).tobytes())


@pytest.mark.parametrize("length", [1, 2, 9, CONTEXT_LENGTH])
def test_fixed_point_scores_match_the_trained_function(length):
    inputs, outputs = create_random_weights(40)
    # Index 40 is outside the vocabulary.
    context = np.random.default_rng(length).integers(41, size=length)
    history = np.pad(context, (0, CONTEXT_LENGTH - length), constant_values=40)
    [expected] = sequence.compute_logits(inputs, outputs, history[None])[2]
    scores = encode_model(inputs, outputs).score_candidates((context + 100).tolist(), range(100, 140))
    assert max(scores) == 0
    assert np.std(scores - expected) < 0.15 * np.std(expected)


def test_lane_overflow_gives_finite_scores():
    inputs, outputs = create_random_weights(3)
    for scale in 100, -100:
        scores = encode_model(abs(inputs) * scale, outputs * scale).score_candidates([100] * 50, [101, 102])
        assert np.isfinite(np.log(np.exp(scores))).all()


def test_gradients_match_finite_differences():
    parameters, rng = (
        [values.astype(float) / 2 for values in create_random_weights(20)],
        np.random.default_rng(1),
    )
    histories = rng.choice([*range(10), 20], (8, CONTEXT_LENGTH))
    next_pages, weights = rng.integers(10, 20, 8), rng.random(8)

    def compute_loss(inputs, outputs):
        logits = sequence.compute_logits(inputs, outputs, histories)[2]
        unseen = [np.setdiff1d(np.arange(20), history) for history in histories]
        normalizers = [np.logaddexp.reduce(row[pages]) for row, pages in zip(logits, unseen, strict=True)]
        return weights @ (normalizers - logits[np.arange(8), next_pages])

    gradients = sequence.compute_gradients(*parameters, histories, next_pages, weights)
    for index, gradient in enumerate(gradients):
        upper, lower = list(parameters), list(parameters)
        step = gradient / np.linalg.norm(gradient) * 1e-3
        upper[index], lower[index] = parameters[index] + step, parameters[index] - step
        slope = (compute_loss(*upper) - compute_loss(*lower)) / 2e-3
        assert slope == pytest.approx(np.linalg.norm(gradient), rel=0.02)


def test_model_is_adopted_only_if_it_raises_the_hit_rate(fit):
    assert fit.sequence
    assert fit.result.accuracy["blend"] == 1
    assert fit_visits([[0, *CHAPTERS, 1]] * 600).sequence is None


def test_model_is_not_trained_on_short_visits():
    lists = simulate_long_visits(600) + [[0, 1, 2, 3]] * 1500
    visits = Visits.from_lists(lists, PAGE_COUNT)
    assert (
        sequence.train_sequence_model(visits, PublishedSite(visits).features, np.arange(PAGE_COUNT)) is None
    )


def test_ranking_is_complete_ordered_and_damped(fit):
    published = PublishedSite(
        Visits.from_lists(simulate_long_visits(600), PAGE_COUNT), model=fit.result.model
    )
    model, history = (
        evaluation.build_sequence_model(published.features, fit.sequence),
        published.get_history([3, *CHAPTERS]),
    )
    # A candidate outside the vocabulary follows the model's.
    del model.output_rows[TOPIC_COUNT + 1]
    popular = [(page_id, 1) for page_id in range(1, PAGE_COUNT + 1)]
    ranked = list(rank_pages(history, popular, {}, False, model))
    pages, scores, _ = zip(*ranked, strict=True)
    assert pages[0] == TOPIC_COUNT + 3 + 1
    assert sorted(pages) == sorted(set(range(1, PAGE_COUNT + 1)) - {page for page, _ in history})
    assert list(scores) == sorted(scores, reverse=True)
    assert scores[-1] > 0
    factors = compute_damping_factors([[pages[1]], [pages[0]]], 3)
    damped = {page: score for page, score, _ in rank_pages(history, popular, factors, False, model)}
    assert pages[1] not in damped
    assert damped[pages[0]] == pytest.approx(scores[0] / 3)


def test_page_reverts_to_the_blend_when_its_traffic_changes(fit):
    def select_sources(lists, page_ids=None, **changes):
        visits = Visits.from_lists(lists, PAGE_COUNT)
        site = build_site_features(count_cooccurrences(visits), visits, make_site_metadata(PAGE_COUNT))
        page_ids = evaluation.get_page_ids(PAGE_COUNT) if page_ids is None else page_ids
        return np.flatnonzero(
            sequence.select_sources(fit.sequence, replace(site, **changes), page_ids)
        ).tolist()

    lists = simulate_long_visits(600)
    assert select_sources(lists) == CHAPTERS
    assert select_sources(lists + [[CHAPTERS[0], NEW_PAGE]] * 100) == CHAPTERS[1:]
    assert select_sources(lists, drifted=np.arange(PAGE_COUNT) == LAST_CHAPTER) == CHAPTERS[:-1]
    assert select_sources(lists, promoted_pages=np.full(PAGE_COUNT, NEW_PAGE)) == []
    assert select_sources(lists, np.arange(PAGE_COUNT) + 1000) == []


def test_served_lists_use_the_start_of_a_long_visit(db):
    def count_correct_lists():
        paths = [[f"/{page}/" for page in (topic, *CHAPTERS)] for topic in range(1, TOPIC_COUNT)]
        return sum(
            recommend_for(visit)[0].url == f"/{TOPIC_COUNT + topic}/" for topic, visit in enumerate(paths, 1)
        )

    add_visits(simulate_long_visits(600))
    scheduler.run_mining()
    assert count_correct_lists() == TOPIC_COUNT - 1
    shares = explain([f"/{page}/" for page in (3, *CHAPTERS)], f"/{TOPIC_COUNT + 3}/").shares
    assert shares["earlier"] > 0.5

    # A routine run reuses the model, although every page's index has changed.
    Page.objects.filter(path="/0/").update(status=Status.HIDDEN)
    scheduler.run_mining()
    assert count_correct_lists() == TOPIC_COUNT - 1
    assert RecommendationList.objects.filter(kind="sequence").count() == 1
