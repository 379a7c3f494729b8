import numpy as np
import pytest
from scipy.sparse import csr_array

from recommender.mining import content
from recommender.mining.visits import Visits
from tests.mining.sites import PublishedSite, make_site_metadata

# The first and third of each are on one subject, and the second and fourth on another.
TEXTS = {
    "English": ["Baking the bread", "The planet orbits", "BREAD and the oven", "The red planet"],
    "Russian": ["Свежий хлеб дома", "Планета и звезда", "ХЛЕБ из печи", "Красная планета"],
    "Chinese": ["今天我们烤面包吃", "这颗行星绕着太阳", "面包刚从烤箱出来", "红色的行星很远"],
    "Japanese": ["東京の天気予報です", "猫とねこカフェ", "明日の天気は晴れ", "駅前のカフェで"],
    "Korean": ["서울의 날씨는", "고양이를 키우기", "내일 날씨가 맑음", "고양이가 좋아요"],
    "Thai": ["ขนมปังอร่อย", "ดาวเคราะห์สีแดง", "อบขนมปัง", "ดูดาวเคราะห์"],
    "Hindi": ["ताज़ी रोटी", "रात का तारा", "गरम रोटी", "नीला तारा"],
    "Arabic": ["خبز طازج", "كوكب أحمر", "خبز الفرن", "كوكب بعيد"],
    "forms": ["caf\u00e9 noir", "ｐｌａｎｅｔ red", "cafe\u0301 creme\ud800", "planet x"],
}


def compute_similarities(texts, links=None, **fields):
    site = make_site_metadata(len(texts), **fields)
    return content.compute_similarities([""] * len(texts), texts, links, site.eligible, site.language)


def generate_topic_texts(size, topics=4):
    random = np.random.default_rng(0)
    common = [f"common{word}" for word in range(30)]
    return [
        " ".join(
            [*random.choice(common, 40), *(f"t{page % topics}w{w}" for w in random.integers(40, size=15))]
        )
        for page in range(size)
    ]


@pytest.mark.parametrize("language", TEXTS)
def test_pages_on_one_subject_find_each_other(language):
    assert compute_similarities(TEXTS[language]).toarray().argmax(axis=1).tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize(
    "texts", [[""], ["", ""], ["...", "!"], ["one", "two"], ["baker's l'eau", "man’s l’air"]]
)
def test_nothing_shared_gives_nothing(texts):
    assert compute_similarities(texts).nnz == 0


def test_titles_relate_inflected_words_and_pages_that_mention_them():
    titles = ["Baking", "Planet", "Bakers", "Orbit", "Comet"]
    texts = ["", "", "", "comet comet", ""]
    site = make_site_metadata(5)
    similarities = content.compute_similarities(titles, texts, None, site.eligible, site.language)
    assert similarities.toarray().argmax(axis=1)[[0, 2, 3, 4]].tolist() == [2, 0, 4, 3]
    assert similarities.max() <= 1


def test_links_relate_pages_without_text():
    links = csr_array(([1.0] * 4, ([0, 2, 1, 3], [4, 4, 5, 5])), shape=(6, 6))
    assert [set(np.flatnonzero(row)) for row in compute_similarities([""] * 6, links).toarray()[:2]] == [
        {2, 4},
        {3, 5},
    ]


def test_languages_and_navigation_are_kept_out():
    similarities = compute_similarities(
        ["same words"] * 5, language=np.array([1, 1, 2, 2, 1]), eligible=np.arange(5) < 4
    )
    assert set(similarities.todok().keys()) == {(0, 1), (1, 0), (2, 3), (3, 2), (4, 0), (4, 1)}


def test_the_smallest_budgets_still_serve_every_page(monkeypatch):
    for budget in "MAX_CHARACTERS", "MAX_TERMS", "MAX_PRODUCTS":
        monkeypatch.setattr(content, budget, 1)
    sources, targets = compute_similarities(generate_topic_texts(2000, topics=20)).nonzero()
    assert set(sources) == set(range(2000))
    assert len(sources) <= 2000 * content.SIMILAR_PAGE_COUNT
    assert np.mean(sources % 20 == targets % 20) > 0.95


@pytest.fixture(scope="module")
def site():
    return make_site_metadata(60, similar=compute_similarities(generate_topic_texts(60)))


def test_with_no_visits_links_are_of_the_same_topic(site):
    published = PublishedSite(Visits.from_lists([], 60), site)
    for page in range(60):
        links = [(target % 4, reason) for target, _, reason in published.rank_pages(page)[:5]]
        assert links == [(page % 4, "similar")] * 5


@pytest.mark.parametrize("common_word_count", [1, 30])
def test_match_by_common_words_alone_is_not_called_similar(common_word_count):
    common_words = " ".join(f"common{word}" for word in range(common_word_count))
    topics = [0, 0, *range(1, 7)]
    texts = [" ".join([common_words, *(f"t{topic}w{word}" for word in range(30))]) for topic in topics]
    published = PublishedSite(
        Visits.from_lists([], 8), make_site_metadata(8, similar=compute_similarities(texts))
    )
    assert [reason for _, _, reason in published.rank_pages(0)] == ["similar", *["more"] * 6]
    assert [reason for _, _, reason in published.rank_pages(7)] == ["more"] * 7


def test_popular_pages_are_the_last_resort(site):
    assert {
        page % 4
        for page in PublishedSite(Visits.from_lists([[0, 2], *[[1, 3]] * 99], 60), site).get_top_pages(0)[1:]
    } == {0}


def test_content_fades_as_visits_arrive(site):
    def sum_similar_scores(rounds):
        visits = Visits.from_lists([[page, (page + 1) % 60] for page in range(60)] * rounds, 60)
        return sum(
            score for _, score, reason in PublishedSite(visits, site).rank_pages(0) if reason == "similar"
        )

    assert sum_similar_scores(0) > sum_similar_scores(2) > 5 * sum_similar_scores(50)


def test_a_new_page_is_offered_on_a_busy_site_until_it_has_visits(site):
    busy = np.random.default_rng(0).integers(59, size=(6000, 2))
    busy[:, 1] = (busy[:, 0] + busy[:, 1] % 6 + 1) % 59

    def find_promoters(visits):
        published = PublishedSite(Visits.from_lists(visits, 60), site)
        return [page for page in range(59) if 59 in published.get_top_pages(page)]

    assert [page % 4 for page in find_promoters(busy.tolist())] == [59 % 4] * 3
    assert find_promoters([[59, 0]] * 5 + busy.tolist()) == []


def test_a_new_page_yields_to_pages_that_many_visits_hold():
    """Even though it is the only page like this one."""
    site = make_site_metadata(8, similar=csr_array(([0.5, 0.5], ([1, 7], [7, 1])), (8, 8), "f"))
    visits = [[0, 1, 2]] * 6 + [[1, 3, 4]] * 3 + [[5, 6]] * 12
    top = PublishedSite(Visits.from_lists(visits, 8), site).get_top_pages(1)
    assert (set(top[:4]), top[4]) == ({0, 2, 3, 4}, 7)


def test_a_page_that_is_merely_unvisited_is_not_new(site):
    busy = np.random.default_rng(0).choice([*range(55), 56, 57, 58, 59], size=(3000, 2))
    published = PublishedSite(Visits.from_lists(busy.tolist(), 60), site)
    assert 55 not in published.features.promoted_pages


def test_pages_in_the_same_section_rank_before_slightly_more_similar_ones():
    texts = ["rye bread oven", "rye bread flour", "rye bread oven shop", "planet orbit", "flour mill"]
    site = make_site_metadata(len(texts))
    for sections, expected in (None, [2, 1]), (np.array([0, 0, 1, 0, 0]), [1, 2]):
        similarities = content.compute_similarities(
            [""] * 5, texts, None, site.eligible, site.language, sections
        )
        assert np.argsort(-similarities.toarray()[0])[:2].tolist() == expected
