"""Links a conversion to its visit where the visit's cookie reaches only the endpoint, as behind Varnish.

The conversion is logged at once, so that it always counts. A short-lived cookie then carries it to the
script's next report, which moves it to the visit's log.
"""

from contextlib import suppress

from django.core import signing
from django.http import HttpResponseBase
from django.urls import reverse

from recommender.capture import cookies, log
from recommender.capture.backends import event_buffer
from recommender.capture.visitor import Visitor
from recommender.conf import get_config
from recommender.serving import caching
from recommender.serving.responses import ResponseEditor

_SALT = "recommender.conversion"


def _get_max_age() -> int:
    """The move must come before the worker collects the conversion's log."""
    return max(1, get_config().VISIT_TIMEOUT // 2)


def set_conversion_cookie(visitor: Visitor, editor: ResponseEditor) -> None:
    if not get_config().USE_COOKIES:
        return
    request, lines = visitor.request, "".join(map(log.Event.encode, visitor.unlinked_conversions))
    value = signing.dumps([visitor.state.visit_id, lines], salt=_SALT, compress=True)
    if len(value) <= cookies.MAX_BYTES and caching.may_receive_private_data(request, editor):
        path = reverse("recommender:links", getattr(request, "urlconf", None))
        caching.make_private(editor)
        cookies.set_cookie(request, editor.response, cookies.CONVERSION_NAME, value, path, _get_max_age())


def move_conversions(visitor: Visitor, response: HttpResponseBase) -> None:
    if (value := visitor.cookie_values.get(cookies.CONVERSION_NAME)) is None:
        return
    response.delete_cookie(cookies.CONVERSION_NAME, visitor.request.path, samesite="Lax")
    with suppress(signing.BadSignature):
        source_id, lines = signing.loads(value, salt=_SALT, max_age=_get_max_age())
        if visitor.has_cookie and source_id != visitor.state.visit_id:
            for event in log.parse_events(lines):
                event_buffer.add((visitor.state.visit_id, event))
                event_buffer.add((source_id, log.Event(event.time, event.timeout, log.MOVE, event.host)))
