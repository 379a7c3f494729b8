"""The middleware's logic, which is the same under WSGI and ASGI."""

from recommender.capture.visitor import Visitor
from recommender.conf import get_config
from recommender.serving import caching, list_recording, page_responses, script
from recommender.serving.conversion_cookies import set_conversion_cookie
from recommender.serving.loader import loader
from recommender.serving.rendering import report_error, runs_host_code
from recommender.serving.responses import ResponseEditor
from recommender.serving.seeded_lists import insert_deferred_lists


def process_response(visitor: Visitor, editor: ResponseEditor) -> None:
    """Record the page view and personalize its lists. After an error, the default lists remain."""
    try:
        if visitor.deferred_lists:
            insert_deferred_lists(visitor, editor)
        if visitor.unlinked_conversions:
            set_conversion_cookie(visitor, editor)
        if visitor.has_personal_links:
            page_responses.protect_view_links(visitor, editor)
        if editor.response.status_code in page_responses.RECRAWL_STATUSES:
            page_responses.queue_recrawl(visitor)
        is_view = page_responses.is_page_view(visitor, editor)
        if is_view or editor.is_html:
            editor.read_body()
            list_recording.record_response(visitor, editor, is_view)
            if visitor.is_crawler or visitor.is_preview:
                state = script.STOP
            elif caching.is_shared(visitor.request, editor):
                state = page_responses.serve_shared(visitor, editor, is_view)
            elif is_view and visitor.is_trackable:
                state = page_responses.serve_personal(visitor, editor)
            else:
                state = page_responses.serve_default(visitor, editor, is_view)
            script.update_elements(visitor, editor, state)
        editor.write_body()
    except Exception as error:
        report_error(error)
    if editor.response.streaming:
        visitor.is_streaming, visitor.is_stream_private = True, caching.is_private(visitor.request, editor)
    else:
        visitor.detach()


def may_block(visitor: Visitor, editor: ResponseEditor) -> bool:
    """Return whether `process_response` may query or run the host's code, which an event loop must not."""
    config = get_config()
    if config.CONSENT or config.LINK_FILTER or not loader.is_local():
        return True
    if visitor.deferred_lists or "content-encoding" in editor.header_names:
        return True
    try:
        if editor.is_html:
            editor.read_body()
        return any(runs_host_code(placeholder) for placeholder, _, _ in editor.placeholders)
    except Exception:
        # A list's template is missing or invalid, which `process_response` reports.
        return True
