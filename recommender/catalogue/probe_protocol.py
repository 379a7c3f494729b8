"""The probe's signed request parameter, and the middleware's signed response. Neither side does I/O."""

import re

from django.core.signing import BadSignature, TimestampSigner
from django.http import HttpRequest, HttpResponse

from recommender.url_normalization import get_site_id_key, normalize_request_path

PARAMETER = "recommender-probe"
MAX_AGE_SECONDS = 300
"""Allows for clock skew between the worker and the web servers."""
TOKEN_PATTERN = re.compile(rf"[?&]?{PARAMETER}=([\w.-]+)", re.ASCII)


def create_token(path: str) -> str:
    """Return a token that is valid only for the normalized `path`, so a proxy's rewrite invalidates it."""
    return _get_signer().sign(path).removeprefix(f"{path}.")


def sign_response(token: str) -> bytes:
    """Return the body that proves that the request with `token` reached this project."""
    return _get_signer().signature(f"response:{token}").encode()


def answer_probe(request: HttpRequest) -> HttpResponse | None:
    """Return the signed response if `request` is a valid probe, so that no view runs; otherwise None."""
    query = request.META.get("QUERY_STRING", "")
    if PARAMETER not in query or not (match := TOKEN_PATTERN.search(query)):
        return None
    try:
        _get_signer().unsign(f"{normalize_request_path(request.path, '')}.{match[1]}", MAX_AGE_SECONDS)
    except BadSignature:
        return None
    # Proxies do not cache a 202 by default, even where they ignore Cache-Control and the query string.
    return HttpResponse(sign_response(match[1]), "text/plain", 202, headers={"Cache-Control": "no-store"})


def _get_signer() -> TimestampSigner:
    return TimestampSigner(sep=".", salt=f"recommender.probe{get_site_id_key()}")
