"""The template tags as Jinja2 globals: add "recommender.jinja.Recommender" to the extensions."""

from jinja2 import Environment, pass_context
from jinja2.ext import Extension

from recommender.serving import tags
from recommender.serving.objects import prefetch_objects


class Recommender(Extension):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        environment.filters["prefetch_objects"] = prefetch_objects
        for tag in tags.recommendations, tags.trail, tags.recommender_script:
            environment.globals[tag.__name__] = pass_context(tag)
