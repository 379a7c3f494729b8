import time
from typing import Any

from django.conf import settings
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth.models import User
from django.core.management import BaseCommand, call_command
from django.test import override_settings

from demo_site import state
from demo_site.shoppers import simulate_shop_visits
from demo_site.traffic import TrafficSimulator
from recommender.analytics.aggregation import aggregate_visits
from recommender.capture.finished import store_visits
from recommender.models.overrides import Block, Pin
from recommender.models.state import State
from recommender.pipeline import scheduler
from recommender.time_units import DAY

SIMULATION_USERNAME = "simulation"


class Command(BaseCommand):
    help = "Fill the demo database with simulated traffic, if it is empty."

    def handle(self, *args: Any, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        if User.objects.filter(username=SIMULATION_USERNAME).exists():
            if LogEntry.objects.filter(user__username=SIMULATION_USERNAME).exists():
                return
            # A previous start was interrupted.
            call_command("flush", interactive=False)
        editor = User.objects.create_user(SIMULATION_USERNAME, is_active=False)
        admin = User.objects.update_or_create(
            username="admin", defaults={"is_staff": True, "is_superuser": True}
        )[0]
        admin.set_password(state.read_json(state.SECRETS_FILE)["password"])
        admin.save()
        call_command("recommender_mine")

        simulator, today = TrafficSimulator(), time.time() // DAY * DAY
        # The holdout ends with the simulation, so that no real visitor is held out.
        with override_settings(RECOMMENDER=settings.RECOMMENDER | {"HOLDOUT": 0.2}):
            for days_ago, days, shows_links in (60, 30, False), (30, 15, True), (15, 15, True):
                visits = list(simulator.simulate_visits(today - days_ago * DAY, days, shows_links))
                visits += simulate_shop_visits(today - days_ago * DAY, days, shows_links)
                store_visits(visits)
                aggregate_visits(visits)
                scheduler.run_mining()
                if not shows_links:
                    Pin.objects.create(pattern="/cycling/*", target="/cycling/safety-check/")
                    Block.objects.create(pattern="/garden/slugs/")
                    State.invalidate_caches()
        # Last, as it marks the set-up as complete.
        for model in Pin, Block:
            LogEntry.objects.log_actions(editor.pk, model.objects.all(), ADDITION, [{"added": {}}])
