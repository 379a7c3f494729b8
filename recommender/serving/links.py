"""A recommended link, and the page metadata that it is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from django.db.models import Model
from django.utils.translation import gettext_lazy as _
from msgspec import Struct

from recommender.serving.objects import ObjectLoader

REASONS = {
    "next": _("Often viewed next"),
    "together": _("Often viewed together"),
    "related": _("Related"),
    "earlier": _("Based on your visit"),
    "similar": _("Similar content"),
    "popular": _("Popular"),
    "more": _("Also on this site"),
    "trail": _("On a well-worn trail"),
    "bought": _("Often bought together"),
    "also_bought": _("Related to what others bought"),
    "trending": _("Trending"),
    "viewed": _("Recently viewed"),
    "pinned": _("Featured"),
}


# A frozen dataclass takes several times as long to construct.
@dataclass(unsafe_hash=True)
class Link:
    url: str
    title: str
    score: float = 1.0
    # A key of REASONS.
    kind: str = "related"
    description: str = ""
    image: str = ""
    # The damping factor, which `score` already includes.
    damping: float = 1.0
    # The page's id in the catalogue.
    page: int = 0
    # These identify `object`; empty if the page has none.
    model_label: str = ""
    object_id: str = ""

    @property
    def reason(self) -> str:
        return str(REASONS[self.kind])

    @property
    def object(self) -> Model | None:
        """The model instance that the page shows."""
        if not self.model_label:
            return None
        loader: ObjectLoader = vars(self).get("_loader") or ObjectLoader([(self.model_label, self.object_id)])
        return loader.get_object(self.model_label, self.object_id)


def attach_object_loader(links: Sequence[Link]) -> None:
    """Make `links` load their objects together. It is not a field, so `asdict` still gives plain data."""
    if keys := [(link.model_label, link.object_id) for link in links if link.model_label]:
        loader = ObjectLoader(keys)
        for link in links:
            vars(link).setdefault("_loader", loader)


class PageMetadata(Struct, frozen=True, gc=False):
    """The columns of `Page` that serving reads. The serving index copies exactly these."""

    id: int
    site: str
    path: str
    status: str
    merged_into: int | None
    title: str
    description: str
    image: str
    language: str
    navigation: bool
    page_type: str
    model_label: str
    object_id: str
    is_available: bool
    translation_group: int | None


class ScoredLink(Struct, frozen=True):
    """A selected page. Unlike a Link, which the host's code receives, it may be shared between requests."""

    page: PageMetadata
    score: float
    kind: str
    damping: float

    def build_link(self) -> Link:
        page = self.page
        return Link(
            page.path,
            page.title or unquote(page.path),
            self.score,
            self.kind,
            page.description,
            page.image,
            self.damping,
            page.id,
            page.model_label,
            page.object_id,
        )
