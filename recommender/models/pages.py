"""The catalogue: hosts, and the pages that they serve. Times are Unix timestamps."""

from collections.abc import Iterable
from itertools import batched, groupby
from operator import itemgetter
from typing import Any, Self

from django.apps import apps
from django.db import models
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _

from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.base import BaseModel, BaseQuerySet
from recommender.url_normalization import MAX_PATH_LENGTH


class Host(BaseModel):
    """Maps a host name to the site that it serves. Hosts with the same content share a site."""

    name = models.CharField(max_length=253, primary_key=True)
    # The main site's key is empty; another site's key is its first host name.
    site = models.CharField(max_length=253, blank=True)
    # When its pages were last compared with the main site's.
    compared_at = models.FloatField(db_default=0)
    # The settings name no host, so the main site is crawled under this name from traffic.
    is_main_origin = models.BooleanField(db_default=False)


class CrawlState(BaseModel):
    """The state of one site's crawl."""

    site = models.CharField(max_length=253, primary_key=True, blank=True)
    origin = models.CharField(max_length=300)
    # Why the last request for the home page failed: a Reason, and a sentence.
    home_reason = models.CharField(max_length=10, blank=True, db_default="")
    home_error = models.TextField(blank=True, db_default="")
    # When the last cycle ended, and when the home page was last requested.
    crawled_at = models.FloatField(db_default=0)
    home_crawled_at = models.FloatField(db_default=0)

    # The last robots.txt that could be read; None before the first.
    robots_txt = models.TextField(null=True, blank=True)  # noqa: DJ001
    public_robots_txt = models.TextField(blank=True, db_default="")
    robots_failed = models.BooleanField(db_default=False)
    # The URLconf's routes that have served a public page. Empty until the first complete crawl.
    public_routes = models.JSONField(default=list)
    # Digests of the settings and the robots.txt that were last applied to the pages.
    policy_digests = models.JSONField(default=dict)
    # The crawler has stored results that the pages' statuses do not reflect yet.
    needs_reconciliation = models.BooleanField(db_default=False)
    # Whether the last cycle was complete and healthy, and the total seconds between such cycles.
    is_healthy = models.BooleanField(db_default=False)
    retention_clock = models.FloatField(db_default=0)

    # The public origin at which the probe works, or else why it does not. Both are empty if none is needed.
    probe_origin = models.CharField(max_length=300, blank=True, db_default="")
    probe_error = models.TextField(blank=True, db_default="")
    probe_confirmed_at = models.FloatField(db_default=0)
    # Some page view came without a proxy's credentials.
    has_anonymous_views = models.BooleanField(db_default=False)

    # The state of crawler.throttle. `request_limit` is for each minute; 0 is no limit.
    paused_until = models.FloatField(db_default=0)
    backoff_count = models.SmallIntegerField(db_default=0)
    control_path = models.CharField(max_length=MAX_PATH_LENGTH, blank=True, db_default="")
    request_limit = models.IntegerField(db_default=0)
    # When a link was last dropped at a limit, by URL pattern.
    limits_reached = models.JSONField(default=dict)

    # What a cycle saves when it ends. Other processes may change the other fields meanwhile.
    CYCLE_FIELDS = (
        *("origin", "home_reason", "home_error", "crawled_at", "home_crawled_at", "limits_reached"),
        *("robots_txt", "public_robots_txt", "robots_failed", "is_healthy", "retention_clock"),
        *("paused_until", "backoff_count", "control_path", "request_limit", "public_routes"),
    )


class Status(models.TextChoices):
    PUBLIC = "public", _("Public")
    TRUSTED = "trusted", _("Trusted")
    ALLOWED = "allowed", _("Allowed by an editor")
    UNFOUND = "unfound", _("No public page links to it")
    QUEUED = "queued", _("Waiting for its check")
    HIDDEN = "hidden", _("Hidden")
    MERGED = "merged", _("Merged into another page")


RECOMMENDABLE_STATUSES = (Status.PUBLIC, Status.TRUSTED, Status.ALLOWED)


class Reason(models.TextChoices):
    """Why a URL is not public."""

    EXCLUDED = "excluded", _("It matches EXCLUDE, or is in the admin.")
    ROBOTS = "robots", _("robots.txt disallows it.")
    LOGOUT = "logout", _("It logs the visitor out.")
    GONE = "gone", _("It does not exist for an anonymous visitor.")
    LOGIN = "login", _("It needs a login.")
    PASSWORD = "password", _("Its main content asks for a password.")
    PROXY = "proxy", _("A proxy in front of the site restricts it.")
    REFUSED = "refused", _("The site refuses the request.")
    ERROR = "error", _("It answers with an error.")
    NOT_HTML = "not_html", _("It is not an HTML page.")
    TOO_LARGE = "too_large", _("It is too large, too deeply nested, or does not end.")
    NOINDEX = "noindex", _("It is marked noindex.")
    PRIVATE = "private", _("Its Cache-Control header says private or no-store.")
    MOVED = "moved", _("It has moved to a page that cannot take its place.")
    RENAMED = "renamed", _("It was renamed to a page that cannot take its place.")
    REDIRECT = "redirect", _("It redirects elsewhere.")


class PageType(models.TextChoices):
    ITEM = "item", _("Item")
    INDEX = "index", _("Index page")
    FORM = "form", _("Form page")


MAX_OBJECT_ID_LENGTH = 255


def get_model_label(model: type[models.Model]) -> str:
    return (model._meta.concrete_model or model)._meta.label_lower


def list_model_labels(model: type[models.Model]) -> list[str]:
    """Return each `model_label` whose objects are instances of `model`, or of the model that it proxies."""
    concrete_model = model._meta.concrete_model or model
    return sorted({get_model_label(each) for each in apps.get_models() if issubclass(each, concrete_model)})


def get_object_key(instance: models.Model) -> tuple[str, str]:
    """Return the `model_label` and `object_id` of the pages that show `instance`."""
    return get_model_label(type(instance)), str(instance.pk)


def get_reason_choices() -> list[tuple[str, Any]]:
    """A callable keeps the wording out of the migrations."""
    return Reason.choices


class ProbeStatus(models.TextChoices):
    """The outcome of a page's last probe. It is empty if the page needed none."""

    PASSED = "passed"
    RESTRICTED = "restricted"
    UNCONFIRMED = "unconfirmed"


class Audience(models.IntegerChoices):
    """Who has viewed a page. The value only increases."""

    UNKNOWN = 0
    # Every page view came with a proxy's credentials.
    AUTHENTICATED = 1
    ANONYMOUS = 2


class CrawlTarget(BaseModel):
    """A URL that the crawler may request."""

    site = models.CharField(max_length=253, blank=True, db_default="")
    path = models.CharField(max_length=MAX_PATH_LENGTH)
    # Public links lead here from a home page or a sitemap.
    is_reachable = models.BooleanField(db_default=False)
    # The number of links from the nearest home page, sitemap entry or visited page.
    depth = models.SmallIntegerField(db_default=0)
    # When it was last requested, and when it next will be. None: never.
    crawled_at = models.FloatField(db_default=0)
    due_at = models.FloatField(null=True, blank=True)
    # Why that request failed, its status code or exception class, and the consecutive errors.
    reason = models.CharField(max_length=200, choices=get_reason_choices, blank=True, db_default="")
    detail = models.CharField(max_length=100, blank=True, db_default="")
    error_count = models.SmallIntegerField(db_default=0)
    # When the current series of errors or 403s began; 0 if there is none.
    failing_since = models.FloatField(db_default=0)

    class Meta:
        abstract = True


class PageQuerySet(BaseQuerySet["Page"]):
    def filter_by_object_keys(self, keys: Iterable[tuple[str, str]]) -> Self:
        """Return the pages, in every language, whose objects have these results of `get_object_key`."""
        condition = models.Q(pk__in=[])
        for label, group in groupby(sorted(keys), itemgetter(0)):
            condition |= models.Q(model_label=label, object_id__in=[object_id for _, object_id in group])
        return self.filter(condition)

    def resolve_merged_ids(self, ids: Iterable[int]) -> dict[int, int]:
        """Map each of `ids` to its canonical page's id, which is its own unless the page is merged."""
        rows = self.values_list("id", Coalesce("merged_into", "id", output_field=models.IntegerField()))
        return dict(row for batch in batched(ids, MAX_PARAMETERS) for row in rows.filter(id__in=batch))

    def resolve_recommendable_ids(self, ids: Iterable[int]) -> dict[int, int]:
        """Like `resolve_merged_ids`, but omit the ids whose canonical page may not be recommended."""
        canonical_ids = self.resolve_merged_ids(ids)
        rows = self.filter(status__in=RECOMMENDABLE_STATUSES).values_list("id", "path")
        recommendable_ids = {
            page_id
            for batch in batched(set(canonical_ids.values()), MAX_PARAMETERS)
            for page_id, path in rows.filter(id__in=batch)
            if not get_config().excludes(path)
        }
        return {page_id: target for page_id, target in canonical_ids.items() if target in recommendable_ids}


class Page(CrawlTarget):
    # 32 bits, as visits and lists pack these.
    id = models.AutoField(primary_key=True)
    # Derived from the other columns by catalogue.status.
    status = models.CharField(max_length=10, choices=Status, db_default=Status.UNFOUND.value)
    # The id of the page that this one is a variant or an old name of; never itself merged.
    merged_into = models.IntegerField(null=True, blank=True)

    title = models.CharField(max_length=300, blank=True, db_default="")
    description = models.CharField(max_length=500, blank=True, db_default="")
    image = models.CharField(max_length=MAX_PATH_LENGTH, blank=True, db_default="")
    # From `normalize_language`; empty when unknown.
    language = models.CharField(max_length=20, blank=True, db_default="")
    # Linked from nearly every page, or subordinate to another page.
    navigation = models.BooleanField(db_default=False)

    # The classifier's result, and the type in effect after the editors' overrides.
    detected_type = models.CharField(max_length=10, choices=PageType, db_default=PageType.ITEM.value)
    page_type = models.CharField(max_length=10, choices=PageType, db_default=PageType.ITEM.value)
    # The model instance that the page shows, from `get_object_key`; empty if none.
    model_label = models.CharField(max_length=200, blank=True, db_default="")
    object_id = models.CharField(max_length=MAX_OBJECT_ID_LENGTH, blank=True, db_default="")
    # The lowest id among the page and its translations; None if it has none.
    translation_group = models.IntegerField(null=True, blank=True)
    # False for a product that cannot be bought. It has lists, but is in none.
    is_available = models.BooleanField(db_default=True)

    # In the stored visits, as of the published run. Only `visits` is counted for a hidden page.
    visits = models.IntegerField(db_default=0)
    page_views = models.IntegerField(db_default=0)
    entrances = models.IntegerField(db_default=0)
    exits = models.IntegerField(db_default=0)
    # A visitor got an error or a login page here.
    needs_recrawl = models.BooleanField(db_default=False)

    # Why it must not be requested.
    disallow_reason = models.CharField(max_length=10, choices=get_reason_choices, blank=True, db_default="")
    probe_status = models.CharField(max_length=11, choices=ProbeStatus, blank=True, db_default="")
    audience = models.SmallIntegerField(choices=Audience, db_default=Audience.UNKNOWN.value)
    # It has been public at some time, so its path is not secret.
    was_public = models.BooleanField(db_default=False)
    # The id of its redirect's target, or of its canonical page.
    points_to = models.IntegerField(null=True, blank=True)
    # When a visit first named it.
    added_at = models.FloatField(db_default=0)
    # CrawlState.retention_clock when it was added or last reachable.
    last_reachable_clock = models.FloatField(db_default=0)
    # It matches TRUSTED, and TRUSTED_TITLE does not reject it. That hook is next called at `title_due`.
    trusted = models.BooleanField(db_default=False)
    title_due = models.FloatField(null=True, blank=True)
    allowed = models.BooleanField(db_default=False)
    withdrawn = models.BooleanField(db_default=False)
    # A CMS reported it as unpublished or restricted. Unlike a withdrawal, a later crawl that passes ends it.
    is_unpublished = models.BooleanField(db_default=False)

    objects = PageQuerySet.as_manager()  # type: ignore[misc]

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["site", "path"], name="recommender_page_identity")]
        indexes = [
            models.Index(fields=["site", "-visits", "id"], name="recommender_page_popular"),
            models.Index(
                fields=["due_at"], name="recommender_page_due", condition=models.Q(due_at__isnull=False)
            ),
            models.Index(
                fields=["title_due"],
                name="recommender_page_title_due",
                condition=models.Q(title_due__isnull=False),
            ),
            models.Index(
                fields=["id"], name="recommender_page_recrawl", condition=models.Q(needs_recrawl=True)
            ),
            models.Index(fields=["model_label", "object_id"], name="recommender_page_object"),
            models.Index(
                fields=["merged_into"],
                name="recommender_page_merged",
                condition=models.Q(merged_into__isnull=False),
            ),
        ]


class PageContent(BaseModel):
    """The crawled content of a page. It is separate so that the rows of `Page` stay narrow."""

    page = models.OneToOneField(Page, models.CASCADE, primary_key=True, related_name="content")
    # As written, with the site's name.
    title = models.CharField(max_length=300, blank=True, db_default="")
    heading = models.CharField(max_length=300, blank=True, db_default="")
    text = models.TextField(blank=True)
    # Packed ids of the pages linked from the document, its menus and its main content; and of LinkSources.
    links = models.BinaryField()
    menu_links = models.BinaryField(default=b"")
    main_links = models.BinaryField()
    link_sources = models.BinaryField(default=b"")
    # Packed `compute_path_digest` of the links that the crawler does not follow, whose pages may have no id.
    unfollowed_links = models.BinaryField(default=b"")
    # A catalogue.page_features.PageFeatures; None until a page from before version 0.2 is crawled again.
    features = models.JSONField(null=True, blank=True)
    # Digests of all the above, and of the text alone.
    digest = models.BigIntegerField(db_default=0)
    text_digest = models.BigIntegerField(db_default=0)


class ImpressionCount(BaseModel):
    """How often lists have shown a page since the crawler last rechecked it."""

    # No constraint: visits are collected while another worker may be purging the page.
    page = models.OneToOneField(
        Page, models.CASCADE, primary_key=True, db_constraint=False, related_name="impressions"
    )
    count = models.BigIntegerField()


class LinkSource(CrawlTarget):
    """A sitemap, or a later page of a paginated index. It provides links, but is not a page."""

    id = models.AutoField(primary_key=True)
    # The path of the index's first page; empty for a sitemap.
    index_path = models.CharField(max_length=MAX_PATH_LENGTH, blank=True)
    links = models.BinaryField(default=b"")
    link_sources = models.BinaryField(default=b"")
    # A digest of the links.
    digest = models.BigIntegerField(db_default=0)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["site", "path"], name="recommender_source_identity")]
        indexes = [models.Index(fields=["site", "index_path"], name="recommender_source_index_path")]


class PurgedPattern(BaseModel):
    """The number of purged paths that matched a URL pattern."""

    pattern = models.CharField(max_length=300, primary_key=True)
    count = models.BigIntegerField(default=0)
