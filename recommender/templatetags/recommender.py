from django.template import Library

from recommender.serving import tags
from recommender.serving.objects import prefetch_objects

register = Library()
register.filter(prefetch_objects)
for tag in tags.recommendations, tags.trail, tags.recommender_script:
    register.simple_tag(tag, takes_context=True)
