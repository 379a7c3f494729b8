"""Write 37f0a85.json.gz: the rows, Redis keys and observations of a site with simulated traffic.

Run it in a checkout of that commit, with this directory copied in, the environment variables that
settings.py reads, and an empty database and Redis: `python -m tests.upgrade.record_37f0a85`.
"""

import gzip
import json
import os
import random
import time
from pathlib import Path

import django
import redis
from django.apps import apps
from django.conf import settings
from django.core import serializers
from django.core.management import call_command
from django.test import Client, override_settings
lazy from recommender.models.steering import Block, Pin
lazy from recommender.proof.tally import tally

lazy import recommender
lazy from recommender.capture.finished import Finished, Step, store
lazy from recommender.catalogue.pages import allow
lazy from recommender.models.pages import Page
lazy from recommender.models.state import State
lazy from tests.upgrade.observations import observe_site
lazy from tests.upgrade.urls import PATHS

USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


def simulate_visits():
    generator, page_ids = random.Random(1), dict(Page.objects.values_list("path", "id"))
    for number in range(400):
        start, index, steps = time.time() - 900 * (410 - number), generator.randrange(len(PATHS)), []
        for position in range(generator.randint(1, 5)):
            path, index = PATHS[index], (index + generator.choice([1, 1, 1, 2, 5])) % len(PATHS)
            target_id = page_ids[PATHS[index]]
            clicked = {target_id} if generator.random() < 0.3 else set()
            steps.append(Step(start + 30 * position, path, False, [(target_id, 0, "next")], clicked))
        if number % 20 == 0:
            steps.append(Step(start + 200, generator.choice(["/quercus/", "/landing/"])))
        yield Finished("", steps, number % 4 == 0)


def browse_pages(*paths):
    client = Client(headers={"user-agent": USER_AGENT})
    for path in paths:
        assert client.get(path).status_code == 200
        time.sleep(3)


def read_redis_keys():
    client = redis.Redis.from_url(settings.RECOMMENDER["REDIS_URL"], decode_responses=True)
    keys = {"string": {}, "zset": {}}
    for key in client.scan_iter("recommender:{live}:*"):
        kind = client.type(key)
        keys[kind][key] = client.get(key) if kind == "string" else dict(client.zscan_iter(key))
    return keys


def main():
    # The visits in progress must be idle by the time that a test reads them.
    time.time = lambda: time.time_ns() / 1e9 - 7200
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.upgrade.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    call_command("recommender_mine")
    store(visits := list(simulate_visits()))
    tally(visits)
    allow(Page.objects.get(path="/landing/"))
    call_command("recommender_mine")
    Block.objects.create(pattern="/trees/y*")
    Pin.objects.create(pattern="/trees/ash/", target="/trees/pine/")
    recommender.withdraw("/trees/fir/")
    State.announce()
    browse_pages("/trees/yew/", "/trees/oak/", "/trees/birch/")
    with override_settings(RECOMMENDER={}):
        browse_pages("/trees/rowan/", "/trees/elm/", "/trees/ash/")
    models = [model for model in apps.get_app_config("recommender").get_models() if not model._meta.proxy]
    rows = serializers.serialize("json", (row for model in models for row in model.objects.all()))
    recording = {"rows": json.loads(rows), "redis": read_redis_keys(), "observations": observe_site()}
    Path(__file__).with_name("37f0a85.json.gz").write_bytes(gzip.compress(json.dumps(recording).encode()))


if __name__ == "__main__":
    main()
