import io

import pytest
from django.core.management import CommandError, call_command

import recommender
from demo_site.servers import Redis
from recommender import database
from recommender.mining import trails
from recommender.models.pages import Page, PageContent, Status
from recommender.models.runs import Blob, RecommendationList, Run, Trail
from recommender.models.state import State
from recommender.models.visits import Visit
from recommender.pipeline import link_audit, results, retention, scheduler, stages, status
from tests.conftest import skip_if_missing
from tests.pipeline import reference
from tests.pipeline.site import (
    EXAMPLE,
    add_visits,
    get_letters_by_id,
    get_or_create_page,
    load_published_rules,
    load_published_trails,
)

pytestmark = pytest.mark.django_db


def run_command(*arguments):
    out = io.StringIO()
    call_command("recommender_mine", *arguments, stdout=out)
    return out.getvalue()


def test_the_command_publishes_the_worked_example(configure):
    configure(MIN_CONFIDENCE=0.3, RANKING="complex", DAMPING_PAGES=4, TRUSTED=[".*"])
    add_visits(EXAMPLE)
    assert "12 rules" in run_command()
    reference.assert_close(
        load_published_rules(), reference.compute_rules(EXAMPLE.split(), confidence=0.3)[0]
    )
    reference.assert_close(
        load_published_trails(), reference.compute_trails(reference.count_steps(EXAMPLE.split()))
    )
    run = results.get_published_run()
    assert [run.counts[key] for key in ("visits", "direct_rules", "max_T", "complex_rules")] == [8, 10, 2, 12]
    assert run.timings.keys() == {"plan", *stages.STAGES}
    links = recommender.recommend_for(["/A/"], 3, shown=[[], ["/B/"], ["/C/"], ["/B/"]])
    assert {link.url: link.score for link in links} == pytest.approx(
        {"/C/": 13 / 80, "/D/": 11 / 80, "/B/": 21 / 256}
    )
    assert "Nothing has changed" in run_command()
    assert Run.objects.count() == 1


def test_an_empty_site_is_mined_without_error():
    assert scheduler.run_mining().counts["pages"] == 0
    get_or_create_page("A")
    assert scheduler.run_mining().counts["pages"] == 1


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_rule_that_scores_nothing_is_stored_but_not_offered_as_a_rule(configure, alpha):
    configure(ALPHA=alpha, RANKING="complex")
    add_visits("AB AB BC BC")
    scheduler.run_mining()
    assert sorted(rule[2] > 0 for pair, rule in load_published_rules().items() if pair[0] == "A") == [
        False,
        True,
    ]
    links = recommender.recommend_for(["/A/"])
    assert all(link.score > 0 for link in links)
    assert [link.url for link in links if link.kind != "popular"] == ["/B/" if alpha else "/C/"]


def test_each_site_has_its_own_rules_and_max_t():
    visits = {"": ["ABCDE", "ABCDE", "AB"], "shop.test": ["AB", "AB", "BC", "BC"]}
    for site, each in visits.items():
        add_visits(each, site=site)
    run = scheduler.run_mining()
    for site, each in visits.items():
        reference.assert_close(load_published_rules(site), reference.compute_rules(each)[0])
        reference.assert_close(
            load_published_trails(site), reference.compute_trails(reference.count_steps(each))
        )
    assert dict(run.sites.values_list("site", "max_transitive")) == {"": 3, "shop.test": 1}


def test_a_hidden_or_excluded_page_leaves_a_gap_and_loses_its_lists(configure):
    add_visits("ABC ABC ADC ADC")
    scheduler.run_mining()
    Page.objects.filter(path="/B/").update(status=Status.HIDDEN)
    configure(EXCLUDE=["^/D/"])
    scheduler.run_mining()
    assert set(load_published_rules()) == {("A", "C"), ("C", "A")}
    assert results.load_steps(get_letters_by_id()) == {}
    assert dict(Page.objects.values_list("path", "visits")) == {"/A/": 4, "/B/": 2, "/C/": 4, "/D/": 2}


def test_result_readers(configure):
    configure(MIN_CONFIDENCE=0.3, RULES_PER_PAGE=1)
    add_visits(EXAMPLE)
    scheduler.run_mining()
    a, b, c, d = (get_or_create_page(letter).pk for letter in "ABCD")
    assert results.find_transitive_pages(a, [d, a]) == {d: [(b, 3 / 4, 2 / 5), (c, 1 / 2, 1 / 2)], a: []}
    steps = results.load_steps([b])[b]
    assert (list(steps.outgoing.items()), steps.incoming) == ([(c, 2), (a, 1), (d, 1)], {a: 3})
    assert {trail.pages for trail in results.query_trails(page=a)} == {
        t.pages for t in Trail.objects.all() if a in t.page_ids
    }
    assert results.count_visits_by_day() == {100: 10}


def test_the_audit_finds_related_pages_that_link_neither_way():
    add_visits(EXAMPLE)
    for letter, links in {"A": "BC", "B": "D", "C": "", "D": "C"}.items():
        packed = database.pack_integers(get_or_create_page(target).pk for target in links)
        PageContent.objects.create(
            page=get_or_create_page(letter), text=letter, links=packed, main_links=packed
        )
    scheduler.run_mining()
    name = get_letters_by_id()
    pairs = [
        "".join(sorted(name[source] + name[rule.target])) for source, rule in results.load_unlinked_rules("")
    ]
    assert pairs == ["BC", "AD"]


def test_a_trail_search_that_reaches_its_limit_says_so_and_the_rules_are_published(monkeypatch):
    monkeypatch.setattr(trails, "MAX_TOTAL_LINKS", 2)
    add_visits(EXAMPLE)
    assert "reached its limit" in scheduler.run_mining().notice
    reference.assert_close(load_published_rules(), reference.compute_rules(EXAMPLE.split())[0])


def test_only_changed_lists_are_written_and_replaced_lists_have_a_grace_period(monkeypatch):
    add_visits("AB AB XY XY")
    first = scheduler.run_mining()
    add_visits("XZ XZ")
    second = scheduler.run_mining()
    rules, x = RecommendationList.objects.filter(kind="rules"), get_or_create_page("X").pk
    assert {get_letters_by_id()[row.page] for row in rules.filter(first_generation=second.pk)} == set("XYZ")
    before = RecommendationList.objects.load_lists(first.pk, "rules", [x])
    retention.prune_replaced()
    assert (
        RecommendationList.objects.load_lists(first.pk, "rules", [x])
        == before
        != RecommendationList.objects.load_lists(second.pk, "rules", [x])
    )
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    monkeypatch.setattr(retention, "SCAN_ROW_COUNT", 3)
    expected = load_published_rules()
    retention.prune_replaced()
    assert (rules.count(), load_published_rules()) == (5, expected)
    assert not Trail.objects.filter(generation=first.pk)


def test_the_window_is_the_newest_days_that_have_visits(configure):
    configure(WINDOW_DAYS=2)
    for day, visits in {5: "AB AB", 900: "BC BC", 20_000: "CD CD"}.items():
        add_visits(visits, day)
    scheduler.run_mining()
    reference.assert_close(load_published_rules(), reference.compute_rules(["BC", "BC", "CD", "CD"])[0])
    assert set(Visit.objects.values_list("day", flat=True)) == {900, 20_000}


def test_row_counts_are_stable_over_many_runs(configure, monkeypatch):
    configure(WINDOW_DAYS=2)
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    monkeypatch.setattr(retention, "MAX_RUNS", 3)
    sizes = []
    for day in range(7):
        add_visits(["ABC", "ABD", "BCD"][day % 3] + " " + EXAMPLE, day)
        scheduler.run_mining()
        retention.prune_replaced()
        sizes.append([model.objects.count() for model in (Blob, RecommendationList, Run, Trail, Visit)])
    assert sizes[-1] == sizes[3]


def test_a_failed_run_leaves_the_last_good_rules_and_none_of_its_own(configure, monkeypatch):
    configure(TRUSTED=[".*"])
    add_visits(EXAMPLE)
    good, expected = scheduler.run_mining(), load_published_rules()
    extra = add_visits("AE AE XY XY")
    with monkeypatch.context() as patch:
        patch.setattr(link_audit, "select_strongest_rules", lambda pairs: 1 / 0)
        with pytest.raises(CommandError, match=r"Mining failed.*ZeroDivisionError"):
            run_command()
    assert RecommendationList.objects.filter(first_generation__gt=good.pk).exists()
    assert (State.load().generation, load_published_rules()) == (good.pk, expected)
    assert "ZeroDivisionError" in Run.objects.last().error == status.get_leases()["mine"].error
    Visit.objects.filter(pk__gte=extra[0].pk).delete()
    scheduler.run_mining()
    assert (load_published_rules(), get_or_create_page("X").visits, status.get_leases()["mine"].error) == (
        expected,
        0,
        "",
    )


def test_mining_continues_while_redis_is_down(configure):
    with skip_if_missing(), Redis() as stopped:
        configure(REDIS_URL=stopped.url, TRUSTED=[".*"])
    add_visits(EXAMPLE)
    with pytest.raises(CommandError, match="Collecting visits failed"):
        run_command()
    assert "ConnectionError" in status.get_leases()["collect"].error
    reference.assert_close(load_published_rules(), reference.compute_rules(EXAMPLE.split())[0])


@pytest.mark.parametrize("every", ["0", "-1", "nan", "hourly"])
def test_invalid_interval_is_rejected(every):
    with pytest.raises(CommandError, match="--every"):
        run_command(f"--every={every}")
