"""The JSON endpoint: records a page view or a click that only the browser saw, and returns links."""

from typing import Annotated, Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.cache import add_never_cache_headers
from django.utils.translation import get_language
from msgspec import UNSET, Meta, Struct, UnsetType, json

from recommender.capture import cookies, log
from recommender.capture.errors import record_exception
from recommender.capture.navigation import NavigationType
from recommender.capture.visitor import Visitor
from recommender.conf import MAX_COUNT, get_config
from recommender.serving import caching, service
from recommender.serving.conversion_cookies import move_conversions
from recommender.serving.headings import get_heading
from recommender.serving.list_recording import record_lists
from recommender.serving.page_responses import try_render_list
from recommender.serving.placeholders import parse_token
from recommender.serving.query import MAX_SEEDS, RecommendationQuery, build_query
from recommender.serving.selection import VisitContext, select_links
from recommender.url_normalization import normalize_path

MAX_BODY_BYTES = 64_000
MAX_LISTS = 100
CONSENT_MAX_AGE = 1800

_LINK_FIELDS = ("url", "title", "score", "reason", "description", "image")


class QueryArguments(Struct, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `build_query`, which has their defaults."""

    count: Annotated[int, Meta(le=MAX_COUNT)] | UnsetType = UNSET
    within: str | UnsetType = UNSET
    exclude: Annotated[list[str], Meta(max_length=100)] | UnsetType = UNSET
    model: str | UnsetType = UNSET
    include_index_pages: bool | UnsetType = UNSET
    strategy: str | UnsetType = UNSET
    seed_items: Annotated[list[str], Meta(max_length=MAX_SEEDS)] | UnsetType = UNSET
    damping: bool | UnsetType = UNSET
    language: str | UnsetType = UNSET


class Report(QueryArguments):
    path: Annotated[str, Meta(pattern="^/")]
    click: str | None = None
    # The script sends the fields below: its placeholders' tokens, and what its state and the browser say.
    slots: Annotated[list[str], Meta(max_length=MAX_LISTS)] | None = None
    vary: bool = False
    first: bool = False
    referrer: str = ""
    type: str = ""

    def build_query(self) -> RecommendationQuery:
        arguments = {name: getattr(self, name) for name in QueryArguments.__struct_fields__}
        return build_query(
            get_language(), **{name: value for name, value in arguments.items() if value is not UNSET}
        )

    def get_navigation_type(self) -> NavigationType:
        return self.type if self.type in ("reload", "back_forward") else "navigate"  # type: ignore[return-value]


def handle_request(request: HttpRequest) -> HttpResponse:
    if request.method == "GET":
        return _check_consent(Visitor.from_request(request))
    response = _handle_post(request)
    add_never_cache_headers(response)
    return response


def _check_consent(visitor: Visitor) -> HttpResponse:
    """Tell the script on a cached page whether to report. The browser keeps this until its cookies change."""
    has_consented, has_filter = visitor.has_consented, get_config().LINK_FILTER is not None
    headers = {"Cache-Control": f"private, max-age={CONSENT_MAX_AGE}", "Vary": "Cookie"}
    return JsonResponse({"enabled": has_consented or has_filter, "consented": has_consented}, headers=headers)


def _handle_post(request: HttpRequest) -> HttpResponse:
    if request.content_type != "application/json":
        return JsonResponse({"error": "Send JSON, with Content-Type: application/json."}, status=415)
    if len(body := request.read(MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
        return JsonResponse({"error": f"The body may have at most {MAX_BODY_BYTES} bytes."}, status=413)
    try:
        report = json.decode(body, type=Report)
        query = report.build_query()
    except ValueError as error:
        return JsonResponse({"error": str(error)}, status=400)
    visitor = Visitor.from_request(request)
    visitor.path, visitor.is_reported = normalize_path(report.path), True
    try:
        is_recorded = _is_recorded(visitor, report)
        if report.click is None:
            return _handle_view(visitor, report, query, is_recorded)
        if is_recorded:
            _record_click(visitor, normalize_path(report.click) or "")
        return HttpResponse(status=204)
    except Exception as error:
        record_exception(error)
        return JsonResponse({"links": [], "slots": []})


def _is_recorded(visitor: Visitor, report: Report) -> bool:
    return (
        visitor.request.META.get("HTTP_SEC_FETCH_SITE") != "cross-site"
        and not service.fixed_link_stack
        and visitor.is_on_recordable_page
        and visitor.is_trackable
        # The middleware has recorded a visit's first page. A browser that blocks cookies would begin another.
        and (visitor.has_cookie or not report.first)
    )


def _handle_view(
    visitor: Visitor, report: Report, query: RecommendationQuery, is_recorded: bool
) -> HttpResponse:
    if is_recorded:
        visitor.navigation = visitor.classify_request(report.referrer, report.get_navigation_type())
    context = service.try_get_personal_context(visitor) if is_recorded else service.get_context(visitor)
    if report.slots is None:
        response = JsonResponse(_build_links_data(visitor, context, query, is_recorded))
    else:
        # The script keeps the page's own list for null, as for a token that another SECRET_KEY signed.
        placeholders = map(parse_token, report.slots if context or service.fixed_link_stack else [])
        lists = [
            each and try_render_list(visitor, context, each, visitor.request, is_recorded)
            for each in placeholders
        ]
        response = JsonResponse({"slots": lists})
    if is_recorded:
        service.record_view(visitor, context)
        move_conversions(visitor, response)
        _set_cookies(visitor, response, report.vary)
    return response


def _build_links_data(
    visitor: Visitor, context: VisitContext | None, query: RecommendationQuery, is_recorded: bool
) -> dict[str, Any]:
    if is_recorded:
        record_lists(visitor.host, visitor.path, [query], is_fetched=True)
        links = service.get_personal_links(visitor, context, query)
    else:
        links = service.get_links(context, query, visitor.request)
    return {
        "links": [{name: getattr(link, name) for name in _LINK_FIELDS} for link in links],
        "heading": get_heading(query.strategy, links),
    }


def _set_cookies(visitor: Visitor, response: HttpResponse, is_split_by_cookies: bool) -> None:
    if not get_config().USE_COOKIES:
        return
    request, values = visitor.request, visitor.cookie_values
    endpoint_only = (
        is_split_by_cookies or cookies.ENDPOINT_NAME in values or caching.forbids_page_cookie(request)
    )
    cookies.set_visit_cookies(request, response, visitor.state, endpoint_only=endpoint_only)
    if endpoint_only and cookies.HISTORY_NAME in values:
        response.delete_cookie(cookies.HISTORY_NAME, samesite="Lax")
    if endpoint_only and cookies.NAME in values:
        response.delete_cookie(cookies.NAME, samesite="Lax")
        # A page request, which never carries the endpoint's cookie, began a duplicate visit.
        duplicate = cookies.VisitState.decode(values[cookies.NAME])
        if duplicate and duplicate.visit_id != visitor.state.visit_id:
            visitor.record_event(log.DROP, visit_id=duplicate.visit_id)


def _record_click(visitor: Visitor, target_path: str) -> None:
    """This sets no cookie, which could overwrite the one from the page that the click opens."""
    state, context = visitor.state, service.get_context(visitor)
    if not visitor.has_cookie or context is None:
        return
    if not (target_id := context.snapshot.find_page_id(context.site, target_path)):
        return
    path_checksum = cookies.compute_checksum(context.path)
    indices = [index for index, view in enumerate(state.views) if view.path == path_checksum]
    if indices and indices[-1] < len(state.views) - len(state.history):
        # The link was shown in an expired visit, so the page starts this one, just before the target's view.
        for page_ids in state.views[indices[-1]].lists.values():
            if target_id in page_ids:
                links = select_links(context, RecommendationQuery(len(page_ids)), page_ids)
                shown = log.ShownList([link.page.id for link in links], [link.kind for link in links])
                visitor.record_event(log.VIEW, age=2, path=context.path, lists=[shown])
                break
    visitor.record_event(log.CLICK, path=context.path, target_id=target_id, target_path=target_path)
