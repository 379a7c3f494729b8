import numpy as np

from recommender.mining import translations
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.visits import GAP, Visits
from tests.mining.sites import PublishedSite, make_site_metadata

# Pages 4 to 6 translate pages 0 to 2. Pages 3 and 7 have no translation.
GROUPS, LANGUAGES = np.array([0, 1, 2, 3, 0, 1, 2, 7]), np.array([1, 1, 1, 1, 2, 2, 2, 2])


def translate_visits(visit_lists):
    visits = Visits.from_lists(visit_lists, 8)
    counts, visits = translations.add_translated_visits(
        count_cooccurrences(visits), visits, GROUPS, LANGUAGES
    )
    assert (counts.cooccurrences != count_cooccurrences(visits).cooccurrences).nnz == 0
    return [pages.tolist() for pages in np.split(visits.pages, visits.starts[1:-1])]


def test_each_visit_is_followed_by_its_translation():
    visits = [[0, 3, GAP, 1], [0, 3], [6, 4]]
    assert translate_visits(visits) == [[0, 3, GAP, 1], [4, GAP, GAP, 5], [0, 3], [6, 4], [2, 0]]


def test_only_the_newest_visits_are_translated_beyond_the_budget(monkeypatch):
    monkeypatch.setattr(translations, "MAX_TRANSLATED_VIEWS", 3)
    assert translate_visits([[0, 1], [1, 2]]) == [[0, 1], [1, 2], [5, 6]]


def test_unvisited_translation_gets_the_list_of_the_original():
    site = make_site_metadata(8, language=LANGUAGES, translation_group=GROUPS)
    published = PublishedSite(Visits.from_lists([[0, 2]] * 9 + [[0, 1]] * 3, 8), site)
    assert published.get_top_pages(4) == [6, 5]
    assert published.get_top_pages(0) == [2, 1]
