from django.apps import AppConfig, apps
from django.utils.translation import gettext_lazy as _


class RecommenderConfig(AppConfig):
    name = "recommender"
    verbose_name = _("Recommender")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from recommender import checks, compat, database  # noqa: F401
        from recommender.capture.object_changes import watch_linkable_models

        database.track_host_transactions()
        watch_linkable_models()

        if apps.is_installed("wagtail"):
            from recommender.integrations.wagtail import signals  # noqa: F401
        if compat.uses_django_cms():
            from recommender.integrations import django_cms  # noqa: F401
        if apps.is_installed("oscar"):
            from recommender.integrations.oscar import hooks  # noqa: F401
