"""Installs the built wheel in a new environment and follows the README. Needs a package index."""

import subprocess
import sys
import zipfile
from urllib.request import Request, urlopen

import pytest

from demo_site.servers import Server, find_free_port, wait_until
from tests.browsers import AGENT
from tests.conftest import ROOT, run_python
from tests.install.conftest import Project, parse_recommended_urls, read_doc_example

pytestmark = pytest.mark.drill

PRODUCTION_SETTINGS = """
DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1"]
RECOMMENDER = {"PROBE_PUBLIC_URLS": False}
STATIC_ROOT = BASE_DIR / "static"
STORAGES = {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}}
"""
# A page's lists do not repeat links, and one list takes every page of this site.
CARDS_ON_PEARS = """{% load recommender %}
{% if title == "Pears" %}{% recommendations template="recommender/cards.html" %}{% endif %}"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    (wheel,) = directory.glob("*.whl")
    return wheel


def test_wheel_contains_exactly_the_package_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archived_names = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [file for file in (ROOT / "recommender").rglob("*") if file.is_file() and file.suffix != ".pyc"]
    assert archived_names == {file.relative_to(ROOT).as_posix() for file in files}
    assert archived_names >= {
        "recommender/py.typed",
        "recommender/migrations/0001_initial.py",
        "recommender/templates/recommender/list.html",
        "recommender/static/recommender/links.js",
        "recommender/locale/de/LC_MESSAGES/django.mo",
    }


def test_the_readmes_steps_give_links_on_a_new_project(wheel, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile", wheel], check=True)
    project = Project(tmp_path / "site", tmp_path / "venv/bin/python")
    assert str(tmp_path) in project.run_python("-c", "import recommender; print(recommender.__file__)")
    project.append_text("templates/page.html", CARDS_ON_PEARS)
    project.install_app()
    project.append_text("mysite/settings.py", PRODUCTION_SETTINGS)
    project.run_command("collectstatic", "--noinput")
    for line in read_doc_example("README.md", "manage.py migrate").splitlines():
        assert "recommender.W" not in project.run_python(*line.split()[1:])
    project.run_command("makemigrations", "--check", "--dry-run")

    port = find_free_port()
    command = [project.python, "manage.py", "runserver", "--noreload", str(port)]

    def fetch_text(path):
        with urlopen(Request(f"http://127.0.0.1:{port}{path}", headers={"User-Agent": AGENT})) as response:
            return response.read().decode()

    with Server(command, port, cwd=project.directory, env=project.environment):
        html = wait_until(lambda: parse_recommended_urls(page := fetch_text("/apples/")) and page, 20)
        assert set(parse_recommended_urls(html)) >= {"/pears/", "/plums/", "/figs/"}
        for pattern in "links.*.js", "cards.*.css":
            (hashed,) = (project.directory / "static/recommender").glob(pattern)
            assert f"/static/recommender/{hashed.name}" in fetch_text("/pears/")
        assert "Page views have been recorded" in project.run_command("recommender_status")
