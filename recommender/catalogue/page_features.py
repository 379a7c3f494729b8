"""What a crawl stores about a page, so that it can later be compared with the rest of its site."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import urljoin

from django.utils.encoding import iri_to_uri

from recommender.catalogue.crawler.link_resolution import LinkResolver
from recommender.catalogue.extraction.html import Document
from recommender.catalogue.extraction.titles import normalize_text
from recommender.catalogue.view_inspection import ViewInfo
from recommender.digests import compute_digest
from recommender.url_normalization import MAX_PATH_LENGTH, strip_language_prefix

MAX_TEASERS = 300


class PageFeatures(NamedTuple):
    """Stored as a JSON array in `PageContent.features`."""

    group: int
    declared_type: str
    has_form: bool
    own_length: int
    # The [page id, characters] of each listed link.
    teasers: list[list[int]]
    model_label: str
    object_id: str
    translation_digest: int
    descriptions: list[str]
    images: list[str]


def build_page_features(
    path: str, document: Document, view: ViewInfo, resolver: LinkResolver, page_ids: dict[str, int]
) -> PageFeatures:
    """`page_ids` maps the paths that `document` links to."""
    layout = document.layout
    # A catch-all route serves pages of every type, which their depth or template tells apart.
    group = view.model_label or (
        view.route,
        path.count("/"),
        view.template_name,
        layout.title_selector,
        document.has_form,
    )
    teasers = [
        [page_ids[target.path], _round_length(length)]
        for url, length in islice(layout.listed_links.items(), MAX_TEASERS)
        if (target := resolver.resolve_link(url, document.base))
        and target.path != path
        and target.path in page_ids
    ]
    return PageFeatures(
        group=compute_digest(group),
        declared_type=str(view.page_type or document.page_type),
        has_form=document.has_form,
        own_length=_round_length(layout.own_length),
        teasers=teasers,
        model_label=view.model_label,
        object_id=view.object_id,
        translation_digest=compute_digest(_get_translation_key(path, document, view, resolver)),
        descriptions=document.descriptions,
        images=[url for image in document.images if (url := _resolve_image(image, document.base, resolver))],
    )


def _round_length(length: float) -> int:
    """Keep two digits, so that a small edit, such as a view counter's, causes no reconciliation."""
    return int(float(f"{length:.2g}"))


def _get_translation_key(path: str, document: Document, view: ViewInfo, resolver: LinkResolver) -> str:
    targets = (resolver.resolve_link(url, document.base) for url in document.alternates)
    alternates = {target.path for target in targets if target}
    # A base template may give every page the home page's alternates.
    if path in alternates and len(alternates) > 1:
        return min(alternates)
    return view.translation_key or strip_language_prefix(path)


def _resolve_image(image: str, base: str, resolver: LinkResolver) -> str:
    """Return an http(s) URL, a root-relative one for the site's own image, or "" if `image` is invalid."""
    with suppress(ValueError):
        url = iri_to_uri(urljoin(base, normalize_text(image, MAX_PATH_LENGTH + 1)))
        if url.startswith(("http://", "https://")):
            url = resolver.get_local_path(url, "/") or url
            return url if len(url) <= MAX_PATH_LENGTH and not url.startswith("//") else ""
    return ""
