"""The script element, whose state attribute tells the browser what the server has left to do."""

import re
import time
from functools import lru_cache
from html import escape
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.templatetags.static import static
from django.urls import reverse
from django.utils.csp import CSP, build_policy, generate_nonce

from recommender.capture.errors import record_error
from recommender.capture.visitor import Visitor
from recommender.conf import get_config
from recommender.serving.responses import ResponseEditor

TODO = b'data-recommender-state="todo"'
"""The script reports the page view and fetches the personal lists."""
VARY = b'data-recommender-state="vary"'
"""The same, with the cookie moved to the endpoint's path."""
FIRST = b'data-recommender-state="first"'
"""The same as TODO, on a page that began a visit. If its cookie does not come back, the report is ignored."""
SEEN = b'data-recommender-state="seen"'
"""The script reports only clicks and returns."""
STOP = b'data-recommender-state="stop"'
"""The script does nothing."""

_SCRIPT_PATH = "recommender/links.js"
_POLICY_HEADERS = frozenset([CSP.HEADER_ENFORCE.lower(), CSP.HEADER_REPORT_ONLY.lower()])
_POLICY_NONCE = re.compile(r"'nonce-([\w+/=-]+)'")


def render_script(request: HttpRequest, locale: str | None, nonce: object) -> str:
    # A storage's signed URLs may expire.
    minute = time.monotonic() // 60
    parts = _build_element(getattr(request, "urlconf", None), request.META.get("SCRIPT_NAME"), locale, minute)
    return ("" if nonce is None else f' nonce="{escape(str(nonce))}"').join(parts)


@lru_cache(64)
def _build_element(urlconf: str | None, *cache_key: object) -> tuple[str, ...]:
    """Return the element's text before and after its nonce."""
    try:
        prefix, endpoint = _build_prefix(), reverse("recommender:links", urlconf)
    except Exception as error:
        record_error("error", error)
        return ()
    consent = " data-consent" if get_config().CONSENT else ""
    return prefix, f' data-endpoint="{escape(endpoint)}"{consent} {TODO.decode()}></script>'


def _build_prefix() -> str:
    return f'<script defer src="{escape(static(_SCRIPT_PATH))}"'


def update_elements(visitor: Visitor, editor: ResponseEditor, state: bytes) -> None:
    if not _POLICY_HEADERS.isdisjoint(editor.header_names):
        editor.body = _refresh_nonce(editor)
    # An error page, or the answer to a form, is not a page view.
    is_page = editor.response.status_code == 200 and visitor.request.method == "GET"
    if not is_page and state is not STOP and visitor.is_navigation:
        state = STOP if get_config().CONSENT else SEEN
    if state is not TODO:
        editor.body = editor.body.replace(TODO, state)


def _refresh_nonce(editor: ResponseEditor) -> bytes:
    """Give the script the nonce of this response's policy, since a cached body has an earlier request's."""
    body, response = editor.body, editor.response
    if TODO not in body:
        return body
    # The match includes `src`, so that no other script can obtain the nonce.
    pattern = re.escape(_build_prefix().encode()) + rb' nonce="([^"]*)"'
    if not (old_nonces := set(re.findall(pattern, body))):
        return body
    nonce = generate_nonce()
    policies = {
        CSP.HEADER_ENFORCE: settings.SECURE_CSP,
        CSP.HEADER_REPORT_ONLY: settings.SECURE_CSP_REPORT_ONLY,
    }
    if match := _POLICY_NONCE.search(" ".join(response.get(header, "") for header in policies)):
        nonce = match[1]
    else:
        # Django omits the nonce from the policy if no template has read it, as on a cache hit.
        for header, policy in policies.items():
            if policy and response.get(header) == build_policy(policy):
                response[str(header)] = build_policy(policy, nonce)
    if old_nonces == {nonce.encode()}:
        return body
    return re.sub(pattern, lambda _: f'{_build_prefix()} nonce="{nonce}"'.encode(), body)


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    _build_element.cache_clear()
