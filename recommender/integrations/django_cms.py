"""Has pages crawled again after django CMS's edits, most of which do not save the `Page` itself."""

from typing import Any

from cms.models import Page, PageContent, PagePermission, PageUrl
from cms.signals import post_obj_operation
from django.apps import apps
from django.db import router
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
lazy from djangocms_versioning.constants import OPERATION_PUBLISH, OPERATION_UNPUBLISH
lazy from djangocms_versioning.signals import post_version_operation

from recommender.capture.object_changes import record_object_changes


def _recrawl_branch(page_id: int | None) -> None:
    """Descendants inherit the page's path and restrictions, and ancestors may link to it."""
    using = router.db_for_write(Page)
    if page := Page.objects.using(using).filter(pk=page_id).first():
        pages = Page.objects.filter(pk=page_id) | page.get_ancestor_pages() | page.get_descendant_pages()
        record_object_changes(Page, pages.using(using).values_list("pk", flat=True), using)
        # An application that is hooked to a page may load only this row, which is then the page's object.
        urls = PageUrl.objects.using(using).filter(page__in=pages)
        record_object_changes(PageUrl, urls.values_list("pk", flat=True), using)


@receiver([post_save, post_delete], sender=PagePermission)
def _handle_related_change(instance: Any, raw: bool = False, **kwargs: Any) -> None:
    if not raw:
        _recrawl_branch(instance.page_id)


@receiver(post_obj_operation)
def _handle_admin_operation(obj: Any = None, **kwargs: Any) -> None:
    """A move sends no model signal."""
    if isinstance(obj, Page):
        _recrawl_branch(obj.pk)


def _handle_version_operation(operation: str, obj: Any, **kwargs: Any) -> None:
    if operation not in (OPERATION_PUBLISH, OPERATION_UNPUBLISH):
        return
    if isinstance(obj.content, PageContent):
        _recrawl_branch(obj.content.page_id)
    else:
        # The page of other versioned content, such as a story, may show the content or its grouper.
        for instance in obj.content, obj.grouper:
            record_object_changes(type(instance), [instance.pk], router.db_for_write(type(instance)))


if apps.is_installed("djangocms_versioning"):
    post_version_operation.connect(_handle_version_operation)
else:
    # Without versions, every edit is public at once.
    receiver([post_save, post_delete], sender=PageContent)(_handle_related_change)
