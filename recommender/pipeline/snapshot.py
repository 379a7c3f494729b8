"""Read the catalogue once for each run, so that all stages see the same pages."""

import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from django.db.models import IntegerField, Q
from django.db.models.functions import Coalesce, Substr
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.conf import get_config
from recommender.digests import compute_digest
from recommender.mining import content, path_features
from recommender.mining.features import SiteMetadata
from recommender.mining.sparse import Indices, Matrix
from recommender.mining.visits import GAP
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, PageType
from recommender.pipeline.loading import PageIndex


@dataclass(frozen=True)
class Snapshot:
    """One site's recommendable pages. Each array is (page_count,)."""

    page_index: PageIndex
    eligible: NDArray[np.bool_]
    is_item: NDArray[np.bool_]
    language: NDArray[np.int32]
    translation_group: Indices
    page_digests: NDArray[np.uint32]
    """A hash of each page's title, content and the fields above."""
    digest: int

    def build_metadata(self, content: SiteContent, day_count: int) -> SiteMetadata:
        return SiteMetadata(
            self.eligible,
            self.language,
            content.similarities,
            content.path_codes,
            day_count,
            self.is_item,
            self.translation_group,
        )


@dataclass(frozen=True)
class SiteContent:
    """What a run derives from the pages' text, links and paths. It is reused until the snapshot changes."""

    is_crawled: NDArray[np.bool_]
    links: Matrix
    """(page_count, page_count) whether the source links to the target, for eligible targets."""
    path_codes: Indices
    similarities: Matrix | None


def take_snapshots() -> dict[str, Snapshot]:
    """Return the snapshot of each site that has a recommendable page."""
    pages = Page.objects.filter(Q(status__in=RECOMMENDABLE_STATUSES) | Q(merged_into__isnull=False))
    pages = pages.annotate(group=Coalesce("translation_group", "id", output_field=IntegerField()))
    columns = ("site", "path", "merged_into", "navigation", "page_type", "language", "group")
    rows_by_site, merged_by_site, is_excluded = defaultdict(list), defaultdict(list), get_config().excludes
    for page_id, site, path, merged_into, *values in pages.iter_rows(
        *columns, "title", "content__digest", batch_size=20_000
    ):
        if merged_into is not None:
            merged_by_site[site].append((page_id, merged_into))
        elif not is_excluded(path):
            rows_by_site[site].append((page_id, *values))
    snapshots = {}
    for site, rows in sorted(rows_by_site.items()):
        ids, is_navigation, page_types, languages, groups, *_ = zip(*rows, strict=True)
        merged = np.array(merged_by_site[site], np.int32).reshape(-1, 2)
        page_index = PageIndex(np.array(ids, np.int32), merged[np.isin(merged[:, 1], ids)])
        codes = {language: code for code, language in enumerate(dict.fromkeys(["", *languages]))}
        language_codes = np.array([codes[language] for language in languages], np.int32)
        page_digests = np.array([zlib.crc32(repr(row).encode()) for row in rows], np.uint32)
        digest = compute_digest(page_index.ids.tobytes(), page_index.merged.tobytes(), page_digests.tobytes())
        types = np.array(page_types)
        _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        snapshots[site] = Snapshot(
            page_index,
            eligible=~np.array(is_navigation) & (types != PageType.FORM.value),
            is_item=types == PageType.ITEM.value,
            language=language_codes,
            translation_group=first_indices[group_indices],
            page_digests=page_digests,
            digest=digest,
        )
    return snapshots


def read_content(site: str, snapshot: Snapshot) -> SiteContent:
    page_index, page_count = snapshot.page_index, len(snapshot.page_index)
    index_by_id = {page_id: index for index, page_id in enumerate(page_index.ids.tolist())}
    paths, titles, texts = [""] * page_count, [""] * page_count, [""] * page_count
    is_crawled, sections = np.zeros(page_count, np.bool_), [""] * page_count
    links, main_links = [b""] * page_count, [b""] * page_count
    pages = Page.objects.filter(site=site, status__in=RECOMMENDABLE_STATUSES)
    max_characters = content.compute_text_limit(pages.filter(content__isnull=False).count())
    pages = pages.annotate(text=Substr("content__text", 1, max_characters))
    columns = ("path", "model_label", "title", "text", "content__links", "content__main_links")
    for page_id, path, model_label, title, text, *packed_links in pages.iter_rows(*columns):
        if (index := index_by_id.get(page_id)) is not None:
            paths[index], titles[index], texts[index] = path, title, text or ""
            # A page without a model is in the section of its top-level directory.
            sections[index] = model_label or "".join(path.strip("/").split("/")[:-1][:1])
            if text is not None:
                is_crawled[index], (links[index], main_links[index]) = True, packed_links
    # Menus contain most of a site's links, and the link audit excludes their targets.
    link_matrix = _build_link_matrix(links, page_index, snapshot.eligible)
    similarities = None
    if any(titles) or any(texts):
        main_matrix = _build_link_matrix(main_links, page_index, np.ones(page_count, np.bool_))
        similarities = content.compute_similarities(
            titles,
            texts,
            main_matrix.astype(np.float32),
            snapshot.eligible & snapshot.is_item,
            snapshot.language,
            np.unique(sections, return_inverse=True)[1],
        )
    return SiteContent(is_crawled, link_matrix, path_features.encode_paths(paths), similarities)


def _build_link_matrix(packed: list[bytes], page_index: PageIndex, is_target: NDArray[np.bool_]) -> Matrix:
    targets = page_index.get_indices(np.frombuffer(b"".join(packed), "<i4"))
    sources = np.repeat(np.arange(len(packed), dtype=np.int32), [len(row) // 4 for row in packed])
    is_kept = (targets != GAP) & (targets != sources) & is_target[targets]
    values = np.ones(np.count_nonzero(is_kept), np.bool_)
    return csr_array((values, (sources[is_kept], targets[is_kept])), shape=(len(packed), len(packed)))
