import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.conftest import ROOT

URLCONF_SOURCE = """
from django.shortcuts import render
from django.urls import path

TITLES = {"": "Home", "apples/": "Apples", "pears/": "Pears", "plums/": "Plums", "figs/": "Figs"}


def show_page(request, title):
    return render(request, "page.html", {"title": title, "pages": TITLES if title == "Home" else {}})


urlpatterns += [path(route, show_page, {"title": title}) for route, title in TITLES.items()]
"""
TEMPLATE = """<!doctype html><html lang="en"><title>{{ title }}</title><body>
<main><h1>{{ title }}</h1><p>Notes on {{ title }}.</p>
{% for route in pages %}<a href="/{{ route }}">{{ route }}</a>{% endfor %}</main>
"""


def read_doc_example(document, substring):
    """Return the code block of `document` that contains `substring`."""
    blocks = re.findall(r"```\w+\n(.*?) *```", (ROOT / document).read_text(), re.DOTALL)
    return dedent(next(block for block in blocks if substring in block))


def parse_recommended_urls(html):
    match = re.search(r'class="recommendations.*?</ul>', html, re.DOTALL)
    return re.findall(r'<a href="(.*?)"', match[0]) if match else []


class ProjectDirectory:
    """A directory in which to write files and run Python, without this suite's settings."""

    def __init__(self, directory, python=sys.executable):
        self.directory, self.python = directory, str(python)
        # Another interpreter has its own installation of the package.
        self.environment = os.environ | {"PYTHONPATH": str(ROOT) if python == sys.executable else ""}
        self.environment.pop("DJANGO_SETTINGS_MODULE", None)

    def append_text(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"\n{text}\n")

    def run_python(self, *arguments, exit_code=0, **options):
        command = [self.python, *map(str, arguments)]
        process = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True, **options
        )
        assert process.returncode == exit_code, process.stdout + process.stderr
        return process.stdout + process.stderr

    def run_command(self, *arguments, **options):
        return self.run_python("manage.py", *arguments, **options)

    def run_script(self, file):
        return self.run_command("shell", "-v0", "-c", f"import runpy; runpy.run_path({str(file)!r})")


class Project(ProjectDirectory):
    """A project created by `startproject`, with five pages."""

    def __init__(self, directory, python=sys.executable):
        super().__init__(directory, python)
        (directory / "templates").mkdir(parents=True)
        self.run_python("-m", "django", "startproject", "mysite", ".")
        self.append_text("mysite/settings.py", 'TEMPLATES[0]["DIRS"] = [BASE_DIR / "templates"]')
        self.append_text("mysite/urls.py", URLCONF_SOURCE)
        self.append_text("templates/page.html", TEMPLATE)

    def install_app(self):
        settings, urls = read_doc_example("README.md", "INSTALLED_APPS +=").split("# urls.py")
        self.append_text("mysite/settings.py", settings)
        self.append_text("mysite/urls.py", urls)
        self.append_text("templates/page.html", read_doc_example("README.md", "{% recommendations"))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "site")
    project.install_app()
    return project
