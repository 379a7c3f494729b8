import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from recommender.mining import blend, evaluation, features, network, packing, training
from recommender.mining.batches import build_batches
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.drift import discount_drifted_views
from recommender.mining.path_features import encode_paths
from recommender.mining.steps import find_target_views
from recommender.mining.visits import GAP, Visits
from recommender.ranking import codec
from recommender.ranking.scoring import merge_scores
from tests.mining.sites import PublishedSite, make_site_metadata, simulate_topic_visits


def fit_visits(visits, current=None, site=None):
    return blend.fit_blend(
        count_cooccurrences(visits), visits, site or make_site_metadata(visits.page_count), current
    ).result


@pytest.fixture(scope="module")
def visits():
    return simulate_topic_visits(600)


@pytest.fixture(scope="module")
def fitted(visits):
    return fit_visits(visits)


def measure_hit_rate(visits, model):
    published = PublishedSite(visits, model=model)
    return evaluation.replay_visits(
        lambda visit, _: published.get_top_pages(*visit), simulate_topic_visits(200, seed=1)
    ).hit_rate.value


def test_fit_beats_prior_and_every_baseline(visits, fitted):
    assert fitted.adopted
    assert measure_hit_rate(visits, fitted.model) > measure_hit_rate(visits, None) + 0.05
    baseline_rates = [rate for name, rate in fitted.accuracy.items() if name != "blend"]
    assert len(baseline_rates) == 4
    assert fitted.accuracy["blend"] > max(baseline_rates)


def test_fit_is_serializable_and_deterministic(visits, fitted):
    assert json.loads(json.dumps(asdict(fitted), allow_nan=False)) == asdict(fit_visits(visits))
    assert sum(fitted.weights.values()) == pytest.approx(1)


def test_a_worse_fit_is_not_adopted(visits, fitted, monkeypatch):
    monkeypatch.setattr(training, "MAX_UPDATES", 1)
    refitted = fit_visits(visits, fitted.model)
    assert not refitted.adopted
    assert (refitted.model, refitted.accuracy) == (fitted.model, fitted.accuracy)


def test_held_out_visits_are_not_in_the_counts():
    """No pair of pages recurs, so any hit would be leakage from the counts."""
    visits = Visits.from_lists(np.arange(1800).reshape(-1, 3).tolist(), 1800)
    assert not any(fit_visits(visits).accuracy.values())
    noise = Visits.from_lists(np.random.default_rng(0).integers(1000, size=(300, 4)).tolist(), 1000)
    assert max(fit_visits(noise).accuracy.values(), default=0) < 0.05


@pytest.mark.parametrize(
    "lists",
    [[], [[]], [[0]], [[GAP, GAP]], [[0, GAP, 1]] * 600, [[0, 1]] * 600, [[0, 1, 2] * 400], [[0, 1]] * 9],
)
def test_degenerate_inputs_give_a_usable_model(lists):
    visits = Visits.from_lists(lists, 3)
    result = fit_visits(visits)
    json.dumps(asdict(result), allow_nan=False)
    assert PublishedSite(visits, model=result.model).get_top_pages(0, count=1) == (
        [1] if lists and 1 in lists[0] else []
    )


def test_head_holds_the_most_probable_scored_targets(visits, fitted, monkeypatch):
    def get_scores(blend_list):
        return dict(
            zip(
                blend_list.targets,
                zip(*map(blend_list.get_scores, range(codec.COLUMN_COUNT)), strict=True),
                strict=False,
            )
        )

    def get_boosts(blend_list):
        return dict(
            zip(
                blend_list.targets,
                zip(blend_list.near_boosts, blend_list.far_boosts, strict=True),
                strict=True,
            )
        )

    truncated, size, reordered_count = PublishedSite(visits, model=fitted.model).lists, codec.HEAD_SIZE, 0
    monkeypatch.setattr(codec, "HEAD_SIZE", network.SCORED_TARGET_COUNT)
    for page, complete in PublishedSite(visits, model=fitted.model).lists.items():
        head, scored = get_scores(truncated[page]), get_scores(complete)
        assert (len(head), get_boosts(truncated[page])) == (size, get_boosts(complete))
        assert head.items() <= scored.items()
        assert truncated[page].targets[: codec.CARRYOVER_SIZE] == complete.targets[: codec.CARRYOVER_SIZE]
        probabilities = {
            target: sum(np.exp(codec.SCORE_VALUES[byte]) for byte in row[: codec.REVISIT_COLUMN])
            for target, row in scored.items()
        }
        min_probability = min(map(probabilities.get, list(head)[codec.CARRYOVER_SIZE :]))
        # Stored scores are rounded.
        assert max(probabilities[target] for target in scored.keys() - head.keys()) < 1.11 * min_probability
        reordered_count += list(head) != list(scored)[:size]
    assert reordered_count > 50


def test_deep_ranking_includes_carryover_of_every_merged_page(visits):
    history = PublishedSite(visits).get_history([0, 1, 2, 3, 4])
    oldest = set(history[0][1].targets[: codec.CARRYOVER_SIZE])
    assert oldest <= merge_scores(history, deep=True)[0].keys()
    assert not oldest <= merge_scores(history)[0].keys()


def test_served_probabilities_match_training(visits, fitted, monkeypatch):
    """`merge_scores` on the stored bytes gives the training probabilities, up to quantization."""
    for module in "network", "batches":
        monkeypatch.setattr(f"recommender.mining.{module}.SCORED_TARGET_COUNT", codec.HEAD_SIZE)
    published, held_out = PublishedSite(visits, model=fitted.model), simulate_topic_visits(25, seed=2)
    held_out.pages[::17] = GAP
    [batch] = build_batches(published.features, held_out, 1000)
    probabilities = training.predict_batch(network.load_parameters(fitted.model), batch).probabilities
    errors = []
    for step, view in enumerate(find_target_views(held_out)):
        visit = held_out.pages[held_out.starts[held_out.starts <= view][-1] : view].tolist()
        served = np.exp(
            [
                score
                for page, score in zip(*merge_scores(published.get_history(visit)), strict=True)
                if page - 1 not in visit
            ]
        )
        assert len(served) == (batch.cell_steps == step).sum()
        errors += abs(np.log(served / served.sum() / probabilities[batch.cell_steps == step])).tolist()
    assert np.mean(errors) < 0.05
    assert max(errors) < 0.3


def test_gradients_match_finite_differences(visits, fitted):
    [batch] = build_batches(PublishedSite(visits).features, simulate_topic_visits(10, seed=3), 1000)
    parameters = {name: np.array(values) for name, values in fitted.model.items()}
    for name, gradient in training.compute_gradients(parameters, batch).items():
        perturbation = gradient / np.linalg.norm(gradient) * 1e-4
        up, down = (
            training.compute_log_likelihood(parameters | {name: parameters[name] + d}, [batch])
            for d in (perturbation, -perturbation)
        )
        assert (down - up) / 2e-4 == pytest.approx(np.linalg.norm(gradient), rel=0.02), name


def test_trigrams_break_ties_between_equal_links():
    published = PublishedSite(Visits.from_lists([[0, 2, 3], [1, 2, 4], [0, 4], [1, 3]] * 30, 5))
    assert published.get_top_pages(0, 2, count=1) == [3]
    assert published.get_top_pages(1, 2, count=1) == [4]


def test_recent_visits_count_for_more():
    assert PublishedSite(Visits.from_lists([[0, 1]] * 55 + [[0, 2]] * 45, 3)).get_top_pages(0) == [2, 1]


def test_reasons_name_the_strongest_signal():
    published = PublishedSite(Visits.from_lists([[1, 0, 2], [3, 1], [3, 1], [4, 5]] * 10, 6))
    reasons = {page: reason for page, _, reason in published.rank_pages(0)}
    assert reasons == {2: "next", 1: "together", 3: "related", 4: "popular", 5: "popular"}


def test_frequency_reasons_need_minimum_count_and_share():
    """Pages 1 to 4 take 70%, 20%, 6% and 4% of the steps from 0, and 3 also comes before it."""
    visits = [[0, 1]] * 25 + [[3, 0, 1]] * 10 + [[0, 2]] * 10 + [[0, 3]] * 3 + [[0, 4]] * 2
    order = np.random.default_rng(0).permutation(200) % 50
    published = PublishedSite(Visits.from_lists([visits[run_index] for run_index in order], 5))
    reasons = {page: reason for page, _, reason in published.rank_pages(0)}
    assert reasons == {1: "next", 2: "next", 3: "together", 4: "related"}
    assert PublishedSite(Visits.from_lists([[0, 1]], 2)).rank_pages(0)[0][2] == "related"


def test_drift_false_positive_rate_is_low():
    random, size = np.random.default_rng(0), 10_000
    sources = random.integers(size, size=300_000)
    steps = np.column_stack([sources, size + random.choice(3, len(sources), p=[0.7, 0.2, 0.1])])
    visits = Visits.from_lists(steps.tolist(), size + 3)
    assert discount_drifted_views(visits, np.ones(steps.size, np.float32))[1].sum() < size / 1000


def test_rare_pairs_are_dropped_independently_of_block_size(monkeypatch):
    visits = Visits.from_lists(np.random.default_rng(0).integers(2000, size=(4000, 30)).tolist(), 2000)
    counts, site = count_cooccurrences(visits), make_site_metadata(2000)
    complete = features.build_site_features(counts, visits, site)
    assert complete.direct.nnz < 0.7 * counts.cooccurrences.nnz
    monkeypatch.setattr("recommender.mining.sparse.MAX_BLOCK_COST", 50_000)
    in_blocks = features.build_site_features(counts, visits, site)
    assert all(
        (getattr(complete, name) != getattr(in_blocks, name)).nnz == 0 for name in ("direct", "neighbours")
    )


def test_navigation_and_other_languages_are_never_targets(visits):
    pages = np.arange(visits.page_count)
    site = make_site_metadata(visits.page_count, eligible=pages % 5 > 0, language=pages % 3)
    lists = PublishedSite(visits, site).lists
    pairs = {(source % 3, (target - 1) % 3) for source in lists for target in lists[source].targets}
    assert pairs == {(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0), (2, 2)}
    assert all(site.eligible[target - 1] for blend_list in lists.values() for target in blend_list.targets)


def test_a_list_does_not_depend_on_its_block(visits):
    published, sources = PublishedSite(visits), np.array([77, 3])
    ids = np.arange(visits.page_count) + 1
    encoded = packing.pack_page_lists(published.features, network.create_default_model(), sources, ids)
    assert encoded == [published.data[77], published.data[3]]


def test_hub_list_size_is_bounded():
    ends = np.random.default_rng(0).zipf(1.2, (20_000, 2)) % 1500 + 1
    published = PublishedSite(Visits.from_lists(np.insert(ends, 1, 0, axis=1).tolist(), 1501))
    assert 5000 < len(published.data[0]) == max(map(len, published.data)) < 7000


def test_paths_relate_visited_pages_only():
    paths = ["/a/10/", "/b/1/", "/a/9/", "/a/1/", "/a/8/", "/b/2/"]
    site = make_site_metadata(6, path_codes=encode_paths(paths))
    assert site.path_codes[0].tolist() == [3, 4, 2, 0, 1, 5]
    published = PublishedSite(Visits.from_lists([[0, 1], [2, 3]], 6), site)
    assert "nearby" in published.lists[0].get_shares(published.lists[0].targets.index(2 + 1))
    assert set(published.get_top_pages(0)) == {1, 2, 3}
    assert PublishedSite(Visits.from_lists([], 6), site).lists == {}


def count_runs_until_preferred_link_is_shown(mark_recommended):
    """Page 1 is recommended at first. Half of the visitors click the recommendation; the others navigate
    independently, and prefer page 2 by two to one."""
    random, lists, from_recommendation = np.random.default_rng(0), [[0, 1]] * 50, [False] * 100
    for run_index in range(12):
        visits = replace(
            Visits.from_lists(lists, 3), from_recommendation=np.array(from_recommendation) & mark_recommended
        )
        [shown] = PublishedSite(visits).get_top_pages(0, count=1)
        if shown == 2:
            return run_index
        for clicks in (random.random(200) < 0.5).tolist():
            lists.append([0, shown if clicks else int(random.choice([1, 2, 2]))])
            from_recommendation += [False, clicks]
    return None


def test_lists_do_not_lock_in_through_their_own_clicks():
    assert count_runs_until_preferred_link_is_shown(mark_recommended=False) is None
    assert count_runs_until_preferred_link_is_shown(mark_recommended=True) in range(1, 6)
