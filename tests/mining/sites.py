"""Small simulated sites, and the blend's lists for them without a database."""

from itertools import islice

import numpy as np

from recommender.mining import network, packing
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.features import SiteMetadata, build_site_features
from recommender.mining.visits import Visits
from recommender.ranking.codec import decode_list
from recommender.ranking.scoring import rank_pages


def make_site_metadata(size, **fields):
    return SiteMetadata(**{"eligible": np.ones(size, bool), "language": np.zeros(size, int)} | fields)


def simulate_topic_visits(visit_count, size=120, seed=0):
    """Each page links to 24 others, and a visitor keeps choosing those of one of six topics."""
    links = np.random.default_rng(99).random((size, size)).argsort(axis=1)[:, :24].tolist()
    random, visits = np.random.default_rng(seed), []
    for _ in range(visit_count):
        topic, visit = random.integers(6), [int(random.integers(size))]
        for _ in range(random.integers(2, 14)):
            choices = [page for page in links[visit[-1]] if page != visit[-1]]
            on_topic = [page for page in choices if page % 6 == topic]
            choices = on_topic if on_topic and random.random() < 0.85 else choices
            visit.append(choices[random.integers(len(choices))])
        visits.append(visit)
    return Visits.from_lists(visits, size)


class PublishedSite:
    """The lists of a whole site. Methods take and return page indices; a stored id is the index + 1."""

    def __init__(self, visits, site=None, model=None):
        site, pages = site or make_site_metadata(visits.page_count), np.arange(visits.page_count)
        self.features = build_site_features(count_cooccurrences(visits), visits, site)
        self.data = packing.pack_page_lists(
            self.features, model or network.create_default_model(), pages, pages + 1
        )
        self.lists = {page: decode_list("blend", data) for page, data in enumerate(self.data) if data}

    def get_history(self, visit):
        return [(page + 1, self.lists.get(page)) for page in visit]

    def rank_pages(self, *visit):
        return [
            (page - 1, score, reason) for page, score, reason in rank_pages(self.get_history(visit), [], {})
        ]

    def get_top_pages(self, *visit, count=5):
        return [page - 1 for page, _, _ in islice(rank_pages(self.get_history(visit), [], {}), count)]
