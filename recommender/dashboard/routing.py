"""The dashboard's URLs, which Django's admin and Wagtail's share.

Every web process builds them, so they name their handlers, which are imported on first use.
"""

from collections.abc import Callable, Iterator

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_POST, require_safe

from recommender.dashboard.context import DashboardContext
lazy from recommender.dashboard import responses

type View = Callable[..., HttpResponse]

# (route, URL name, module in `views`, tab)
REPORTS = (
    ("", "changelist", "overview", "changelist"),
    ("proof/", "proof", "analytics", "proof"),
    ("pages/", "pages", "page_list", "pages"),
    ("pages/<int:page_id>/", "page", "page_detail", "pages"),
    ("trails/", "trails", "trails", "trails"),
    ("audit/", "audit", "link_audit", "audit"),
    ("try/", "try", "preview", "try"),
    ("steering/", "steering", "overrides", "steering"),
    ("steering/pins/<int:pin_id>/", "pin", "pin_detail", "steering"),
    ("diagnostics/", "diagnostics", "diagnostics", "diagnostics"),
)
# (route, URL name, function in `actions`)
ACTIONS = (
    ("mine/", "mine", "start_mining"),
    ("switch/", "switch", "set_enabled"),
    ("crawl/", "crawl", "crawl_address"),
    ("pages/<int:page_id>/crawl/", "recrawl", "recrawl_page"),
    ("pages/<int:page_id>/allow/", "allow", "allow_page"),
    ("pages/<int:page_id>/disallow/", "disallow", "disallow_page"),
)


def iter_routes(create_context: Callable[[HttpRequest], DashboardContext]) -> Iterator[tuple[str, View, str]]:
    """Yield the route, view and URL name of each dashboard URL, for an admin to mount."""

    def bind_view(handler_name: str, *arguments: str) -> View:
        def handle_request(request: HttpRequest, **url_arguments: int) -> HttpResponse:
            dashboard = create_context(request)
            if not dashboard.can_view:
                raise PermissionDenied
            handler: View = getattr(responses, handler_name)
            return handler(dashboard, *arguments, **url_arguments)

        return handle_request

    for route, name, module_name, tab in REPORTS:
        yield (
            route,
            require_safe(bind_view("serve_report", module_name, tab)),
            f"recommender_dashboard_{name}",
        )
    for route, name, function_name in ACTIONS:
        yield route, require_POST(bind_view("run_action", function_name)), f"recommender_dashboard_{name}"
    yield "progress/", bind_view("serve_progress"), "recommender_dashboard_progress"
