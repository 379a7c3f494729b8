"""Simulated visits. The transition weights are invented, so the figures say nothing about real visitors."""

from collections.abc import Iterator
from random import Random

from demo_site.library import ARTICLES, MEMBERS, PUBLIC_TOPICS, SHOP, Article
from recommender import recommend_for
from recommender.capture.finished import FinishedVisit, Step
from recommender.conf import get_config
from recommender.time_units import DAY, HOUR

VISITS_PER_DAY = 110
# The probability of continuing without a recommendation, and of clicking one at each position.
CONTINUE_PROBABILITY = 0.66
CLICK_PROBABILITIES = (0.13, 0.08, 0.05, 0.04, 0.03)


class TrafficSimulator:
    def __init__(self) -> None:
        self.random = Random(1)
        self.articles = {article.url: article for article in ARTICLES.values() if article.topic is not SHOP}
        self.transitions = {
            article.url: self._build_transitions(article) for article in self.articles.values()
        }
        for topic in [*PUBLIC_TOPICS, MEMBERS]:
            self.transitions[topic.url] = {
                other.url: 1 / rank for rank, other in enumerate(topic.articles, 1)
            }
        self.transitions["/"] = {topic.url: 4 / (3 + rank) for rank, topic in enumerate(PUBLIC_TOPICS)}
        self.transitions["/"] |= {MEMBERS.url: 0.5, "/about/": 0.3}
        self.transitions["/about/"] = {"/": 1}
        self.entry_weights = {"/": 8.0}
        for topic in PUBLIC_TOPICS:
            self.entry_weights |= self.transitions[topic.url]

    def _build_transitions(self, article: Article) -> dict[str, float]:
        transitions = {article.topic.url: 1.2, "/": 0.4}
        # Add one transition that has no link, and give one link a weight of 0.
        if unlinked := [other for other in article.topic.articles if other not in [article, *article.links]]:
            transitions[self.random.choice(unlinked).url] = self.random.choice([0.5, 1, 4])
        link_weights = self.random.sample([9, 3, 1.5, 0], 4)
        return transitions | {
            link.url: weight for link, weight in zip(article.links, link_weights, strict=False)
        }

    def simulate_visits(self, start: float, day_count: int, shows_links: bool) -> Iterator[FinishedVisit]:
        for day in range(day_count):
            is_weekend = (start // DAY + day) % 7 in (2, 3)
            count = VISITS_PER_DAY * (1.35 if is_weekend else 1) * self.random.uniform(0.85, 1.15)
            for hour in sorted(self.random.uniform(0, 23) for _ in range(int(count))):
                held_out = self.random.random() < get_config().HOLDOUT if shows_links else None
                yield FinishedVisit(
                    "", self._simulate_steps(start + day * DAY + hour * HOUR, held_out is False), held_out
                )

    def _simulate_steps(self, time: float, shows_links: bool) -> list[Step]:
        steps = [Step(time, self._choose_path(self.entry_weights))]
        shown: list[list[str]] = []
        while len(steps) < 25:
            current, paths = steps[-1], [step.path for step in steps]
            time += self.random.uniform(15, 110)
            links = recommend_for(paths, shown=shown) if shows_links and current.path in self.articles else []
            shown.insert(0, [link.url for link in links])
            current.shown = [(link.page, position, link.kind) for position, link in enumerate(links)]
            clicked_links = [
                link
                for link, probability in zip(links, CLICK_PROBABILITIES, strict=False)
                if self.random.random() < probability * self._get_relevance(current.path, link.url)
            ]
            if clicked_links:
                current.clicked = {clicked_links[0].page}
                steps.append(Step(time, clicked_links[0].url, from_recommendation=True))
            elif self.random.random() < CONTINUE_PROBABILITY:
                transitions = self.transitions[current.path]
                # Down-weight pages already in the visit.
                transitions = {
                    path: weight * (0.1 if path in paths else 1) for path, weight in transitions.items()
                }
                steps.append(Step(time, self._choose_path(transitions)))
            else:
                break
        return steps

    def _get_relevance(self, source: str, target: str) -> float:
        if self.transitions[source].get(target) == 0:
            return 0
        return 1 if target.startswith(self.articles[source].topic.url) else 0.3

    def _choose_path(self, weights: dict[str, float]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]
