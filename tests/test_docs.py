"""The manual names every setting, command, option and check, and its links resolve."""

import re
from dataclasses import fields

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class

import recommender
from recommender.conf import Config
from tests.conftest import ROOT

MANUAL_PAGES = sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))


def read_file(name):
    return (ROOT / name).read_text()


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_settings_page_lists_all_keys():
    documented_keys = re.findall(r"^\| `([A-Z_]+)` \|", read_file("docs/reference/settings.md"), re.MULTILINE)
    assert sorted(documented_keys) == sorted(key.name for key in fields(Config))


@pytest.mark.parametrize("name", [name for name, app in get_commands().items() if app == "recommender"])
def test_each_command_is_listed_with_its_options(name):
    def get_options(command):
        return {
            action.option_strings[0]
            for action in command.create_parser("", name)._actions
            if action.option_strings
        }

    [usage] = re.findall(rf"^\| `{name}\b[^`]*`", read_file("docs/reference/commands.md"), re.MULTILINE)
    own_options = get_options(load_command_class("recommender", name)) - get_options(BaseCommand())
    assert set(re.findall(r"--[\w-]+", usage)) == own_options


def test_checks_page_lists_exactly_the_checks():
    check_ids = set(
        re.findall(r"\b[EW]0\d\d\b", read_file("recommender/checks.py") + read_file("recommender/admin.py"))
    )
    assert check_ids
    assert set(re.findall(r"`recommender\.([EW]\d+)`", read_file("docs/reference/checks.md"))) == check_ids


@pytest.mark.parametrize("name", recommender.__all__)
def test_each_public_name_exists_and_is_documented(name):
    assert getattr(recommender, name).__name__ == name
    assert f"`{name}" in read_file("docs/reference/python.md")


def test_the_readme_links_to_every_page():
    assert [page for page in MANUAL_PAGES if f"({page})" not in read_file("README.md")] == []


@pytest.mark.parametrize("page_name", ["README.md", "CHANGELOG.md", *MANUAL_PAGES])
def test_relative_links_resolve(page_name):
    page = ROOT / page_name
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)
