"""Lists with `seed_items`, which may be one visitor's basket.

The tag cannot know whether its output goes into a fragment cache, so it writes an inert marker. The
middleware, outside every cache, replaces the marker with the list and makes the response private.
"""

import json
from copy import replace

from recommender import compat
from recommender.capture.cookies import compute_checksum
from recommender.capture.errors import record_error
from recommender.capture.visitor import Visitor, current_visitor
from recommender.serving import caching
from recommender.serving.placeholders import Placeholder, find_placeholders
from recommender.serving.responses import ResponseEditor

_STREAM_MESSAGE = "A tag with seed_items cannot write into a streamed response. Call recommend() in the view."


def defer_list(visitor: Visitor, placeholder: Placeholder, html: str) -> str:
    """Return what the tag writes for `html`. With no middleware, as in an email, that is `html` itself."""
    if visitor.is_crawler or not (current_visitor.get() or visitor.is_streaming):
        return html
    if visitor.is_streaming:
        record_error("error", _STREAM_MESSAGE)
    compat.disable_page_cache(visitor.request)
    # The middleware can edit a gzipped body, but not one that another middleware compresses otherwise.
    meta = visitor.request.META
    meta["HTTP_ACCEPT_ENCODING"] = "gzip" if "gzip" in meta.get("HTTP_ACCEPT_ENCODING", "") else "identity"
    vars(visitor.request).pop("headers", None)
    # A marker from a cached fragment must not match another tag's.
    name = compute_checksum(
        repr((replace(placeholder.query, seeds=()), placeholder.template, len(visitor.deferred_lists)))
    )
    marker = f"<template data-recommender-seeded={name}></template>"
    visitor.deferred_lists = {**visitor.deferred_lists, marker: html}
    return marker


def insert_deferred_lists(visitor: Visitor, editor: ResponseEditor) -> None:
    editor.read_body()
    if editor.response.streaming:
        record_error("error", _STREAM_MESSAGE)
    if not editor.body or not caching.may_receive_private_data(visitor.request, editor):
        return
    caching.make_private(editor)
    editor.remove_validators()
    for marker, html in visitor.deferred_lists.items():
        # A basket is often refreshed by HTML inside JSON.
        text = json.dumps(html)[1:-1] if "json" in editor.content_type else html
        editor.body = editor.body.replace(marker.encode(), editor.encode_html(text))
    editor.placeholders = find_placeholders(editor.body)
