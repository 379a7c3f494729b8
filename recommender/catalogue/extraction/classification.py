"""Classifies a site's pages as items, index pages and form pages.

Each page's own evidence comes first. The link graph then confirms it, and the other pages of its group
(its model, or its URL pattern and template) settle the doubtful cases, such as an empty category.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from recommender.models.pages import PageType

MIN_LISTING_SHARES: dict[str, float] = {PageType.INDEX: 0.15, PageType.ITEM: 0.9}
DEFAULT_MIN_LISTING_SHARE = 0.5
"""The share of an index page's text that is in listings, by the type that the page declares."""
MIN_GROUP_SIZE = 3
MIN_INDEX_VOTE = 0.35
MIN_PROSE_LENGTH = 100
"""A page with fewer characters of its own is no evidence that its group consists of items."""
MAX_FORM_PROSE_LENGTH = 1000
MAX_LABELS_LENGTH = 60
"""Listings with fewer characters than this, in all, may be an item's tags."""

type Pages = Mapping[int, PageEvidence]


@dataclass(slots=True)
class PageEvidence:
    group: int
    # The PageType that its view or its structured data suggests, or empty.
    declared_type: str
    has_object: bool
    # Its main content has a form that takes text.
    has_form: bool
    own_length: int
    # The characters that it spends on each page that it lists, by that page's id.
    teaser_lengths: dict[int, int]

    @property
    def listing_share(self) -> float:
        listing_length = sum(self.teaser_lengths.values())
        return listing_length / max(listing_length + self.own_length, 1)


def classify_pages(pages: Pages, home_ids: Collection[int]) -> dict[int, PageType]:
    """Return the type of each of `pages`, which are one site's, by id. It edits their `teaser_lengths`."""
    groups = defaultdict[int, dict[int, PageEvidence]](dict)
    for page_id, page in pages.items():
        if page_id not in home_ids:
            groups[page.group][page_id] = page
    for group in groups.values():
        _drop_links(group, _find_layout_links(group))
    form_ids = _find_forms(pages, groups)
    _drop_links(pages, form_ids)
    listing_ids = _find_listings(groups)
    index_ids = set(home_ids).union(*(_vote_on_index(group, listing_ids) for group in groups.values()))
    return (
        dict.fromkeys(pages, PageType.ITEM)
        | dict.fromkeys(form_ids, PageType.FORM)
        | dict.fromkeys(index_ids & pages.keys(), PageType.INDEX)
    )


def _find_layout_links(group: Pages) -> set[int]:
    """Return the pages that nearly all of `group` lists, as in a sidebar that is not marked as one."""
    counts = Counter(target for page in group.values() for target in page.teaser_lengths)
    # A page does not list itself.
    min_count = max(MIN_GROUP_SIZE, 0.8 * (len(group) - 1))
    return {target for target, count in counts.items() if count >= min_count}


def _drop_links(pages: Pages, target_ids: set[int]) -> None:
    for page in pages.values():
        for target in target_ids.intersection(page.teaser_lengths):
            del page.teaser_lengths[target]


def _find_forms(pages: Pages, groups: Mapping[int, Pages]) -> set[int]:
    """Return the form pages, as opposed to items with a comment form and pages with the layout's form."""
    # Some page lists several items, whereas an item links only to its own form.
    item_groups = {
        key for key, group in groups.items() if len(group) >= MIN_GROUP_SIZE and _has_objects(group)
    }
    for page in pages.values():
        counts = Counter(pages[target].group for target in page.teaser_lengths if target in pages)
        item_groups.update(key for key, count in counts.items() if count >= MIN_GROUP_SIZE)
    members = {page_id: page for group in groups.values() for page_id, page in group.items() if page.has_form}
    form_ids = {
        page_id
        for page_id, page in members.items()
        if page.group not in item_groups
        and page.own_length
        <= (
            MIN_PROSE_LENGTH
            if page.has_object or page.declared_type == PageType.ITEM
            else MAX_FORM_PROSE_LENGTH
        )
    }
    if len(form_ids) > len(pages) / 2 + 1:
        form_ids.clear()
    return form_ids | {page_id for page_id, page in members.items() if page.declared_type == PageType.FORM}


def _has_objects(group: Pages) -> bool:
    return any(page.has_object for page in group.values())


def _find_listings(groups: Mapping[int, Pages]) -> set[int]:
    """Return the pages that consist mostly of listings, except items with little text of their own."""
    listings = {
        page_id: page
        for group in groups.values()
        for page_id, page in group.items()
        if page.listing_share >= MIN_LISTING_SHARES.get(page.declared_type, DEFAULT_MIN_LISTING_SHARE)
    }
    link_counts = Counter({page_id: len(page.teaser_lengths) for page_id, page in listings.items()})
    # For each page, the number of links on the longest listing that has it.
    longest_listings = Counter[int]()
    for page_id, page in listings.items():
        for target, length in page.teaser_lengths.items():
            # An item and its tag link to each other, but the link to the tag is only a label.
            if target in listings and 2 * length >= listings[target].teaser_lengths.get(page_id, 0):
                longest_listings[target] = max(longest_listings[target], link_counts[page_id])

    def is_short_item(page_id: int, page: PageEvidence) -> bool:
        """A short item is listed, and has only tags, or links to its categories and to items like itself."""
        link_count = link_counts[page_id]
        peer_count = sum(2 * link_counts[target] >= link_count for target in page.teaser_lengths)
        return (
            page.declared_type != PageType.INDEX
            and len(groups[page.group]) >= MIN_GROUP_SIZE
            and longest_listings[page_id] >= link_count
            and (2 * peer_count > link_count or sum(page.teaser_lengths.values()) < MAX_LABELS_LENGTH)
        )

    return {page_id for page_id, page in listings.items() if not is_short_item(page_id, page)}


def _vote_on_index(group: Pages, listing_ids: set[int]) -> set[int]:
    """Return the index pages of `group`."""
    own_listing_ids = listing_ids & group.keys()
    if len(group) < MIN_GROUP_SIZE:
        return own_listing_ids | {
            page_id
            for page_id, page in group.items()
            if page.declared_type == PageType.INDEX and page.own_length < MIN_PROSE_LENGTH
        }
    targets = [target for page_id in own_listing_ids for target in group[page_id].teaser_lengths]
    if 2 * sum(target in group for target in targets) > len(targets):
        # One view and template serve both the index pages and their items, so a majority means nothing.
        return own_listing_ids
    voter_count = sum(
        page_id in own_listing_ids or page.own_length >= MIN_PROSE_LENGTH for page_id, page in group.items()
    )
    if len(own_listing_ids) >= max(MIN_INDEX_VOTE * voter_count, 0.1 * len(group)):
        return set(group)
    return {
        page_id
        for page_id in own_listing_ids
        if group[page_id].listing_share >= 0.85 and len(group[page_id].teaser_lengths) >= 5
    }
