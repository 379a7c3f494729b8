"""The ways to serve a page. Each `serve_` function returns the script's state."""

from collections.abc import Sequence

from django.http import HttpRequest

from recommender.capture import cookies, log
from recommender.capture.buffer import WriteBuffer
from recommender.capture.request_filters import is_page_revalidation
from recommender.capture.visitor import Visitor
from recommender.catalogue.pages import request_recrawl
from recommender.conf import get_config
from recommender.serving import caching, script, service
from recommender.serving.placeholders import Placeholder
from recommender.serving.rendering import render_links, report_error
from recommender.serving.responses import ResponseEditor
from recommender.serving.selection import VisitContext

# Gone, moved, or behind a login.
RECRAWL_STATUSES = frozenset([301, 302, 303, 307, 308, 401, 403, 404, 410])


def _request_recrawls(pages: Sequence[tuple[str, str]]) -> None:
    for site, path in set(pages):
        request_recrawl(site, path)


_recrawl_buffer = WriteBuffer(_request_recrawls, interval=2, max_size=1000)


def _is_page_request(visitor: Visitor) -> bool:
    return (
        visitor.request.method == "GET"
        and visitor.is_navigation
        and not (visitor.is_crawler or visitor.is_preview or service.fixed_link_stack)
        and visitor.is_on_recordable_page
    )


def is_page_view(visitor: Visitor, editor: ResponseEditor) -> bool:
    status = editor.response.status_code
    is_page = editor.is_html if status == 200 else status == 304 and is_page_revalidation(visitor.request)
    return is_page and _is_page_request(visitor)


def queue_recrawl(visitor: Visitor) -> None:
    if _is_page_request(visitor) and (context := service.get_context(visitor)) and context.page:
        _recrawl_buffer.add((context.site, context.path))


def protect_view_links(visitor: Visitor, editor: ResponseEditor) -> None:
    """Keep the result of a view's `recommend` call private. In a fragment, it joins the last page's lists."""
    if visitor.is_crawler:
        return
    caching.make_private(editor)
    is_fragment = visitor.shown_lists and visitor.navigation_type == "fragment"
    if is_fragment and (visitor.state.history or not get_config().USE_COOKIES):
        service.record_view(
            visitor, service.get_personal_context(visitor, is_fragment=True), is_fragment=True
        )
        cookies.set_visit_cookies(visitor.request, editor.response, visitor.state)


def serve_shared(visitor: Visitor, editor: ResponseEditor, is_view: bool) -> bytes:
    """Leave a response that a proxy may store as it is."""
    # This records a page that has no script. If it has one, the log merges its report into this view.
    if is_view and visitor.has_cookie and visitor.is_trackable:
        service.record_view(visitor, service.try_get_personal_context(visitor), log.SHARED)
    return script.VARY if caching.is_split_by_cookies(visitor.request, editor) else script.TODO


def serve_personal(visitor: Visitor, editor: ResponseEditor) -> bytes:
    """Insert the visitor's own lists, record the page view, and update the cookie."""
    caching.make_private(editor)
    context = service.try_get_personal_context(visitor)
    if has_lists := context and editor.placeholders:
        editor.remove_validators()
        _replace_lists(editor, visitor, context, is_personal=True)
    service.record_view(visitor, context)
    cookies.set_visit_cookies(visitor.request, editor.response, visitor.state)
    if caching.is_reused_by_browser(editor):
        return script.TODO
    if visitor.has_cookie:
        return script.SEEN if has_lists else script.TODO
    # The visitor may have a cookie on the endpoint's path, which only the script sends.
    if not has_lists and script.TODO in editor.body:
        editor.remove_validators()
    return script.FIRST


def serve_default(visitor: Visitor, editor: ResponseEditor, is_view: bool) -> bytes:
    """Renew the default lists, since a cached fragment may hold another page's, or a withdrawn link."""
    config, body = get_config(), editor.body
    # A preview's lists are those of the page that it shows, and not of the admin's path that returns it.
    if editor.placeholders and script.STOP not in body:
        if config.LINK_FILTER:
            caching.make_private(editor)
        _replace_lists(editor, visitor, service.get_context(visitor), is_personal=False)
        if config.LINK_FILTER or editor.body != body:
            editor.remove_validators()
    if is_view and config.CONSENT and script.TODO in body and not visitor.has_consented:
        caching.make_private(editor)
        return script.STOP
    # The admin's pages are not page views, but they show who is staff.
    is_live = visitor.is_navigation and not service.fixed_link_stack
    if not is_view and visitor.is_skipped_staff and is_live and visitor.is_trackable:
        visitor.record_event(log.DROP)
        caching.make_private(editor)
        cookies.set_visit_cookies(visitor.request, editor.response, visitor.state)
    return script.TODO


def _replace_lists(
    editor: ResponseEditor, visitor: Visitor, context: VisitContext | None, *, is_personal: bool
) -> None:
    viewer = visitor.request if is_personal else None
    parts: list[bytes | memoryview] = []
    view, offset = memoryview(editor.body), 0
    for placeholder, start, end in editor.placeholders:
        if (html := try_render_list(visitor, context, placeholder, viewer, is_personal)) is not None:
            parts += view[offset:start], editor.encode_html(html)
            offset = end
    editor.body = b"".join([*parts, view[offset:]])


def try_render_list(
    visitor: Visitor,
    context: VisitContext | None,
    placeholder: Placeholder,
    viewer: HttpRequest | None,
    is_personal: bool,
) -> str | None:
    """Return None after an error: the default list then stays, and the personal one is not counted."""
    list_count = len(visitor.shown_lists)
    try:
        if is_personal:
            links = service.get_personal_links(visitor, context, placeholder.query)
        else:
            links = service.get_links(context, placeholder.query, visitor.request)
        return render_links(placeholder, links, viewer)
    except Exception as error:
        report_error(error)
        if len(visitor.shown_lists) > list_count:
            visitor.shown_lists.popitem()
        return None
