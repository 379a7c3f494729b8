"""Simulated visits to the shop. The probabilities are invented."""

import time
from collections.abc import Iterator
from itertools import batched
from random import Random

from demo_site.library import PRODUCTS, SHOP, Article
from recommender import recommend_for
from recommender.capture.finished import Conversion, FinishedVisit, Step
from recommender.conf import get_config
from recommender.time_units import DAY, HOUR

VISITS_PER_DAY = 30
ORDER_PROBABILITY, ADD_PROBABILITY, CLICK_PROBABILITY = 0.45, 0.35, 0.2
# The content file lists the products in groups of three that are used together.
GROUPS = {product: group for group in batched(SHOP.articles, 3) for product in group}
# Yesterday's extra one-page visits, which make these products trend.
SURGES = {"planisphere": 60, "red-torch": 40, "loaf-tin": 25}


def simulate_shop_visits(start: float, day_count: int, shows_links: bool) -> Iterator[FinishedVisit]:
    random = Random(start // DAY - time.time() // DAY)
    weights = [1 / (2 + index % 3 + index // 3) for index in range(len(SHOP.articles))]
    for day_start in range(int(start), int(start) + day_count * DAY, DAY):
        for product in random.choices(SHOP.articles, weights, k=VISITS_PER_DAY + random.randint(-5, 5)):
            held_out = random.random() < get_config().HOLDOUT if shows_links else None
            yield _simulate_visit(random, day_start + random.uniform(0, 23 * HOUR), product, held_out)
        if day_start + 2 * DAY > time.time():
            for slug, visit_count in SURGES.items():
                for _ in range(visit_count):
                    yield FinishedVisit("", [Step(day_start + 20 * HOUR, PRODUCTS[slug].url)])


def _simulate_visit(random: Random, start: float, product: Article, held_out: bool | None) -> FinishedVisit:
    first_step = Step(start, product.url)
    links = (
        recommend_for([product.url], 2, strategy="bought_together", within=SHOP.url)
        if held_out is False
        else []
    )
    first_step.shown = [(link.page, position, link.kind) for position, link in enumerate(links)]
    page_ids = {link.url: link.page for link in links}
    first_step.list_labels = dict.fromkeys(page_ids.values(), f"bought_together count=2 within={SHOP.url}")
    steps, basket = [first_step], [product]
    for other in GROUPS[product]:
        is_clicked = other.url in page_ids and random.random() < CLICK_PROBABILITY
        if is_clicked:
            first_step.clicked.add(page_ids[other.url])
        if is_clicked or (other is not product and random.random() < ADD_PROBABILITY):
            steps.append(Step(steps[-1].time + 60, other.url, from_recommendation=is_clicked))
            basket.append(other)
    visit = FinishedVisit("", steps, held_out)
    if random.random() < ORDER_PROBABILITY:
        value = sum(item.price for item in basket)
        visit.conversions = [Conversion(steps[-1].time + 60, "order", [item.url for item in basket], value)]
    return visit
