"""Helpers for the host's tests."""

from django.test.utils import TestContextDecorator

from recommender.serving.links import Link
from recommender.serving.service import fixed_link_stack


class fixed_links(TestContextDecorator):
    """Make every tag and call return `links`, without the database or Redis, and record nothing.

    A string is a link with that path as its URL and title. Use it in `with`, or on a test or a TestCase.
    """

    def __init__(self, *links: Link | str) -> None:
        super().__init__()
        self.links = [Link(link, link) if isinstance(link, str) else link for link in links]

    def enable(self) -> None:
        fixed_link_stack.append(self.links)

    def disable(self) -> None:
        fixed_link_stack.pop()
