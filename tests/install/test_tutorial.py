"""Follows docs/tutorial.md in an empty directory, apart from pip and the commands that keep running."""

import re
import shlex

from tests.conftest import ROOT
from tests.install.conftest import ProjectDirectory, parse_recommended_urls

PRINT_PAGE_SCRIPT = """
from django.test import Client
print(Client(headers={"host": "localhost"}).get("/posts/sourdough-bread/").text)
"""


def test_tutorial_recommends_the_posts_on_the_same_topic(tmp_path):
    project = ProjectDirectory(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    for language, code in blocks:
        if language in ("python", "django"):
            # The first line is a comment that names the file.
            project.append_text(code.split()[1], code)
        elif language == "sh":
            for arguments in re.findall(r"^python (.*)", code, re.MULTILINE):
                project.run_python(*shlex.split(arguments))

    html = project.run_command("shell", "-v0", "-c", PRINT_PAGE_SCRIPT)
    assert sorted(parse_recommended_urls(html)) == ["/posts/feeding-a-starter/", "/posts/shaping-dough/"]
    assert html.count("Similar content") == 2
