from django import template
from django.utils.html import format_html, format_html_join

register = template.Library()


@register.filter
def with_code(text: str) -> str:
    """Escape `text`, and wrap the parts between backticks in <code>."""
    parts = enumerate(text.split("`"))
    return format_html_join(
        "", "{}", ([format_html("<code>{}</code>", part) if n % 2 else part] for n, part in parts)
    )


@register.simple_tag(takes_context=True)
def recommender_overview(context: template.RequestContext) -> str:
    """Render the overview for the admin's app index, or nothing if the user lacks permission."""
    # Django imports every tag library, even in a project without the admin.
    from recommender.dashboard.admin import render_embedded_overview

    return render_embedded_overview(context.request)
