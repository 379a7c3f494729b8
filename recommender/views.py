from django.contrib.auth.decorators import login_not_required
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from recommender.serving.endpoint import handle_request


# A cached page has no CSRF token. The endpoint accepts only JSON, which a cross-site form cannot send.
@csrf_exempt
@login_not_required
@require_http_methods(["GET", "POST"])
def links(request: HttpRequest) -> HttpResponse:
    return handle_request(request)


# ATOMIC_REQUESTS would open a database connection that this view does not need.
for alias in connections:
    transaction.non_atomic_requests(alias)(links)
