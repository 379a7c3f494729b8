"""Settings of the site in `bench.peers`."""

from tests import settings as base

HOST_TEMPLATE = """<aside><h2>Read next</h2><ul>{% for link in links %}<li>
<a href="{{ link.url }}">{{ link.title }}</a> <p>{{ link.description|truncatewords:12 }}</p>
</li>{% endfor %}</ul></aside>"""
TEMPLATE_NAMES = {
    "list": "recommender/list.html",
    "cards": "recommender/cards.html",
    "host": "host.html",
    "dynamic": "dynamic.html",
}
# The loop counter prevents caching a link's fragment, as a custom filter or `link.object` would.
_SOURCES = {
    "host.html": HOST_TEMPLATE,
    "dynamic.html": HOST_TEMPLATE.replace("<li>", "<li>{{ forloop.counter }}"),
}
_LOADERS = [
    ("django.template.loaders.locmem.Loader", _SOURCES),
    "django.template.loaders.app_directories.Loader",
]
_OPTIONS = {
    "libraries": {"peers": "bench.peers"},
    "loaders": [("django.template.loaders.cached.Loader", _LOADERS)],
}

OUR_MIDDLEWARE, BASE_MIDDLEWARE = base.MIDDLEWARE, base.MIDDLEWARE[1:]
OVERRIDES = {
    "ROOT_URLCONF": "bench.peers",
    "DEBUG_PROPAGATE_EXCEPTIONS": True,
    "TEMPLATES": [base.TEMPLATES[0] | {"APP_DIRS": False, "OPTIONS": _OPTIONS}],
}
