"""Measures lists with no visits, against the See Also sections of PostgreSQL's manual.

The sections are removed, and the manual is crawled and mined. A page's score is the number of its See Also
pages among 5 links, over the lesser of 5 and the number listed.
"""

import time
from pathlib import Path
from statistics import mean

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import re_path
from selectolax.lexbor import LexborHTMLParser

from bench import harness

MANUALS = Path("/usr/share/doc").glob("postgresql-doc-*/html")
html_by_path: dict[str, str] = {}


def serve_page(request: HttpRequest) -> HttpResponse:
    if request.path not in html_by_path:
        raise Http404
    return HttpResponse(html_by_path[request.path])


urlpatterns = [re_path("", serve_page)]


def load_manual(directory: Path) -> dict[str, set[str]]:
    """Fill `html_by_path`, and return the paths in each page's See Also section."""
    expected_paths = {}
    for file in directory.glob("*.html"):
        tree, path = LexborHTMLParser(file.read_text()), f"/{file.name}"
        for heading in tree.css("h2"):
            if heading.text() == "See Also" and (section := heading.parent):
                urls = {"/" + link.attrs.sget("href").partition("#")[0] for link in section.css("a[href]")}
                expected_paths[path] = urls - {path}
                section.decompose()
                break
        html_by_path[path] = tree.html or ""
    html_by_path["/"] = html_by_path["/index.html"]
    return expected_paths


def main() -> None:
    if (directory := min(MANUALS, default=None)) is None:
        print("Cold start skipped: install postgresql-doc-15.")
        return
    expected_paths = load_manual(directory)
    with harness.create_project({"ROOT_URLCONF": __name__}, PROBE_PUBLIC_URLS=False):
        from recommender import recommend_for
        from recommender.catalogue.crawler.cycle import run_crawl_cycle
        from recommender.pipeline.scheduler import run_mining

        while run_crawl_cycle():
            pass
        start_time = time.process_time()
        run_mining()
        cpu_seconds = time.process_time() - start_time
        score = mean(
            len(expected & {link.url for link in recommend_for([path], 5)}) / min(5, len(expected))
            for path, expected in expected_paths.items()
        )
    harness.print_table(
        f"Cold start on {directory.parent.name}",
        ["Pages", "With See Also", "Found, %", "Mining, CPU s"],
        [[len(html_by_path) - 1, len(expected_paths), f"{100 * score:.1f}", f"{cpu_seconds:.1f}"]],
    )


if __name__ == "__main__":
    main()
