"""The link audit: the site's own links, compared with the rules and with the steps that visitors took."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import batched

from django.db.models import Q
from django.utils.translation import gettext as _

from recommender import database
from recommender.dashboard import formatting
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Row, Table, slice_rows
from recommender.digests import compute_path_digest
from recommender.models.pages import Page, PageContent
from recommender.pipeline import results

BATCH_SIZE = 200
MIN_VISITS_FOR_UNUSED_LINK = 100
"""With no step in this many visits, under 3% of visitors follow a link, at 95% confidence."""
MIN_VISITS_FOR_DEAD_END = 30
MAX_EXIT_RATE = 0.75


def build_report(dashboard: DashboardContext) -> Report:
    pages = dashboard.get_recommendable_pages().filter(content__isnull=False)
    rows = pages.order_by("-visits", "id").values_list("id", "visits", "page_views", "exits")
    start, page_rows = slice_rows(rows, dashboard.get_integer("start"), BATCH_SIZE)
    audited = (
        list(rows) if dashboard.request.GET.get("csv") in ("ignored", "ends") else page_rows[:BATCH_SIZE]
    )
    unused_links, dead_ends = list[Row](), list[Row]()
    for batch in batched(audited, BATCH_SIZE):
        links = _load_main_links([row[0] for row in batch])
        unused_links += _find_unused_links({row[0]: row[1] for row in batch}, links)
        dead_ends += _find_dead_ends(batch, links)
    tables = [
        Table(
            "missing",
            _("Missing links"),
            [
                Column(_("On page"), "page"),
                Column(_("Add a link to"), "page"),
                Column(_("Steps this way"), "count"),
                Column(_("Steps back"), "count", is_minor=True),
                Column(_("Rule's confidence"), "bar", is_minor=True),
            ],
            _list_missing_links(dashboard.sites),
            empty_text=_("No related pages without a link were found."),
            help_text=_(
                "Pages that are read together but do not link to each other, in the order that "
                "visitors read them."
            ),
            build_rows=_add_step_counts,
        ),
        Table(
            "ignored",
            _("Links that nobody follows"),
            [Column(_("On page"), "page"), Column(_("Link to"), "page"), Column(_("Visits"), "count")],
            unused_links,
            empty_text=_("No such link was found."),
            help_text=_(
                "Links in a page's main content that were not followed once in %(visits)s or more visits. "
                "A link that you added lately may not have had its chance."
            )
            % {"visits": MIN_VISITS_FOR_UNUSED_LINK},
        ),
        Table(
            "ends",
            _("Dead ends"),
            [
                Column(_("Page"), "page"),
                Column(_("Why")),
                Column(_("Visits"), "count"),
                Column(_("Exit rate"), "share", is_minor=True),
            ],
            dead_ends,
            empty_text=_("No dead end was found."),
            help_text=_(
                "Pages whose main content links to no other page, or where over 3 page views in 4 end "
                "the visit."
            ),
        ),
    ]
    context = {
        "first": formatting.format_count(start + 1),
        "last": formatting.format_count(start + len(audited)),
        "previous_url": start and dashboard.get_url("dashboard_audit", start=max(0, start - BATCH_SIZE)),
        "next_url": len(page_rows) > BATCH_SIZE
        and dashboard.get_url("dashboard_audit", start=start + BATCH_SIZE),
    }
    return Report("link_audit", _("Link audit"), tables, context)


def _list_missing_links(sites: Sequence[str]) -> list[Row]:
    """Filter the run's suggestions by the latest crawl, so that adding a link removes its row."""
    rules = [
        (source, rule.target, rule.complex)
        for site in sites
        for source, rule in results.load_unlinked_rules(site)
    ]
    page_ids = Page.objects.resolve_recommendable_ids({page_id for rule in rules for page_id in rule[:2]})
    links = _load_all_links(page_ids)
    return [
        (source, target, confidence)
        for source, target, confidence in rules
        if source in page_ids
        and target in page_ids
        and target not in links[source]
        and source not in links[target]
    ]


def _load_all_links(page_ids: Collection[int]) -> dict[int, set[int]]:
    """Map each of `page_ids` to those that it links to, also by nofollow, a query string or a redirect."""
    pages = Page.objects.values_list("id", "path", "merged_into", "points_to")
    rows = list(pages.filter(Q(merged_into__isnull=False) | Q(points_to__isnull=False)))
    rows += [
        row for batch in batched(page_ids, database.MAX_PARAMETERS) for row in pages.filter(id__in=batch)
    ]
    next_ids = {page_id: merged_into or points_to or 0 for page_id, _path, merged_into, points_to in rows}
    targets_by_id, targets_by_digest = {}, {}
    for page_id, path, *_pointers in rows:
        target, chain = page_id, {page_id}
        while target not in page_ids and (target := next_ids.get(target, 0)) and target not in chain:
            chain.add(target)
        targets_by_id[page_id] = targets_by_digest[compute_path_digest(path)] = target
    links = defaultdict[int, set[int]](set)
    contents = PageContent.objects.values_list("page", "links", "unfollowed_links")
    for batch in batched(page_ids, database.MAX_PARAMETERS):
        for page_id, followed, unfollowed in contents.filter(page__in=batch):
            for packed, targets in (followed, targets_by_id), (unfollowed, targets_by_digest):
                links[page_id].update(
                    targets[key] for key in database.unpack_integers(packed) if key in targets
                )
    return links


def _load_steps(page_ids: Collection[int]) -> dict[int, results.Steps]:
    return dict.fromkeys(page_ids, results.Steps({}, {})) | results.load_steps(page_ids)


def _add_step_counts(rules: list[Row]) -> list[Row]:
    steps = _load_steps({rule[0] for rule in rules})
    return [
        (source, target, *(counts.get(target, 0) for counts in steps[source]), confidence)
        for source, target, confidence in rules
    ]


def _load_main_links(page_ids: Collection[int]) -> dict[int, set[int]]:
    contents = PageContent.objects.filter(page__in=page_ids).values_list("page", "main_links")
    return {page_id: set(database.unpack_integers(packed)) - {page_id} for page_id, packed in contents}


def _find_unused_links(visit_counts: dict[int, int], links: dict[int, set[int]]) -> list[Row]:
    page_ids = [page_id for page_id, count in visit_counts.items() if count >= MIN_VISITS_FOR_UNUSED_LINK]
    steps = _load_steps(page_ids)
    unused = {page_id: links.get(page_id, set()) - steps[page_id].outgoing.keys() for page_id in page_ids}
    # The run stores no step to a hidden page, and credits those to a merged page to its canonical page.
    canonical_ids = Page.objects.resolve_recommendable_ids(set().union(*unused.values()))
    rows: list[Row] = []
    for page_id, link_ids in unused.items():
        targets = {canonical_ids[link_id] for link_id in link_ids if link_id in canonical_ids}
        targets -= {page_id, *steps[page_id].outgoing}
        rows += [(page_id, target, visit_counts[page_id]) for target in sorted(targets)]
    return rows


def _find_dead_ends(pages: Sequence[tuple[int, int, int, int]], links: dict[int, set[int]]) -> list[Row]:
    rows: list[Row] = []
    for page_id, visit_count, view_count, exit_count in pages:
        exit_rate = formatting.compute_ratio(exit_count, view_count)
        if not links.get(page_id):
            rows.append((page_id, _("No links in its content"), visit_count, exit_rate))
        elif visit_count >= MIN_VISITS_FOR_DEAD_END and (exit_rate or 0) > MAX_EXIT_RATE:
            rows.append((page_id, _("High exit rate"), visit_count, exit_rate))
    return rows
