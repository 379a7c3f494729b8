"""The arguments of a tag or a call, validated and normalized."""

from collections.abc import Iterable, Mapping
from functools import singledispatch
from typing import Any, Self
from urllib.parse import urlsplit

from django.apps import apps
from msgspec import Struct, convert, to_builtins

from recommender.conf import get_config
from recommender.url_normalization import normalize_language, normalize_path

MAX_LINKS = 1000
MAX_SEEDS = 100
STRATEGIES = ("next", "similar", "bought_together", "trending", "popular", "recently_viewed")


class RecommendationQuery(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    size: int
    within: str = ""
    exclude: tuple[str, ...] = ()
    # The request's language, used if the catalogue does not contain the current page.
    request_language: str = ""
    is_trail: bool = False
    # A model's `label_lower`.
    model: str = ""
    include_index_pages: bool = False
    strategy: str = "next"
    # The paths that the list is about. They may be one visitor's, so never store or share them.
    seeds: tuple[str, ...] = ()
    damping: bool = True
    language: str = ""

    @property
    def label(self) -> str:
        """The list's name in reports: its strategy, and the arguments that do not vary by visitor."""
        parts = [
            "trail" if self.is_trail else self.strategy,
            f"count={self.size}",
            self.within and f"within={self.within[:80]}",
            self.model and f"model={self.model[:60]}",
            "seed_items" if self.seeds else "",
        ]
        return " ".join(filter(None, parts))

    def has_personal_seeds(self, path: str | None) -> bool:
        """The page at `path` as the only seed is the same for every visitor. Other seeds may not be."""
        return self.seeds not in ((), (path,))

    def to_json(self) -> dict[str, Any]:
        # The hook converts a template's literals, which are SafeStrings.
        return to_builtins(self, enc_hook=str.__str__)  # type: ignore[no-any-return]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return convert(data, cls)


def build_query(
    locale: str | None = None,
    /,
    count: Any = None,
    *,
    within: Any = "",
    exclude: Any = (),
    model: Any = "",
    include_index_pages: Any = False,
    strategy: Any = "next",
    seed_items: Any = (),
    damping: Any = True,
    language: Any = "",
) -> RecommendationQuery:
    if count is None or count == "":
        count = get_config().COUNT
    if not str(count).isdecimal() or int(count) > MAX_LINKS:
        raise ValueError(f"count must be a whole number from 0 to {MAX_LINKS}, not {count!r}.")
    prefix = get_path(within) if within else ""
    if within and not prefix:
        raise ValueError(f"within must be a path that starts with a slash, not {within!r}.")
    if include_index_pages not in (True, False, None, ""):
        raise ValueError(f"include_index_pages must be True or False, not {include_index_pages!r}.")
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}.")
    if damping not in (True, False):
        raise ValueError(f"damping must be True or False, not {damping!r}.")
    seeds = dict.fromkeys(get_paths(list_items(seed_items))) if seed_items else {}
    return RecommendationQuery(
        int(count),
        prefix,
        tuple(map(_get_pattern, list_items(exclude))) if exclude else (),
        normalize_language(locale or ""),
        model=_parse_model(model) if model else "",
        include_index_pages=bool(include_index_pages),
        strategy=str(strategy),
        # Only `next` reads a sequence into its seeds.
        seeds=tuple(seeds if strategy == "next" else sorted(seeds)),
        damping=bool(damping) and strategy != "recently_viewed",
        language=normalize_language(language or ""),
    )


def _parse_model(model: Any) -> str:
    try:
        # Django's templates call a class, and so pass an instance.
        label: str = model if isinstance(model, str) else model._meta.label
        return str(apps.get_model(label)._meta.label_lower)
    except AttributeError, LookupError, ValueError:
        raise ValueError(f'model must be an installed model, such as "blog.Post", not {model!r}.') from None


def list_items(value: Any) -> list[Any]:
    """Accept one item, or None, in place of a collection."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value] if value else []


@singledispatch
def get_url(page: Any) -> str:
    """An integration registers the types that stand for another page, such as a product's variants."""
    if not hasattr(page, "url") and not hasattr(page, "get_absolute_url"):
        raise TypeError(f"Expected a path, a Link or an object with get_absolute_url(), not {page!r}.")
    return str(page.get_absolute_url() if hasattr(page, "get_absolute_url") else page.url)


def get_path(page: Any) -> str:
    """Return the normalized path of a string, Link or model instance, or "" if it cannot name a page."""
    if not isinstance(page, str):
        page = get_url(page)
    if page.startswith(("http://", "https://")):
        parts = urlsplit(page)
        page = f"{parts.path or '/'}?{parts.query}"
    return normalize_path(page) or ""


def get_paths(pages: Iterable[Any]) -> list[str]:
    if isinstance(pages, str):
        raise TypeError(f"Expected a list of paths, such as [{pages!r}], not one string.")
    return list(map(get_path, pages))


def _get_pattern(page: Any) -> str:
    if isinstance(page, str) and page.startswith("*"):
        return get_path(f"/{page}")[1:]
    if isinstance(page, str) and page and not page.startswith(("/", "http://", "https://")):
        raise ValueError(f"exclude takes paths that start with a slash or *, not {page!r}.")
    return get_path(page)
