"""A routine run keeps the fitted model, and must still follow a change that the model has never seen."""

import random

import recommender
from recommender.models.visits import Visit
from recommender.pipeline import scheduler
from tests.pipeline.site import add_visits

PAGE_COUNT = 30


def test_routine_run_ranks_a_surge_first(db):
    rng, visits = random.Random(0), []
    for _ in range(3000):
        visits.append([rng.randrange(PAGE_COUNT)])
        for _ in range(rng.randint(1, 4)):
            visits[-1].append((visits[-1][-1] + rng.choice([1, 1, 2, 3])) % PAGE_COUNT)
    add_visits([list(map(str, visit)) for visit in visits])
    fitted = scheduler.run_mining()
    assert fitted.fit["adopted"]

    for source, target in ("5", "20"), ("15", "0"), ("22", "9"):
        surge = add_visits([[source, target]] * 200)
        assert scheduler.run_mining().fit == fitted.fit
        assert recommender.recommend_for([f"/{source}/"])[0].url == f"/{target}/"
        Visit.objects.filter(pk__gte=surge[0].pk).delete()
