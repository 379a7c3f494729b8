"""Page views in four real processes, on a site far larger than a process's caches."""

import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import mean, quantiles

from django.conf import settings

from bench import harness, simulate
from bench.sites import generate_paths, prepare_site
from demo_site.servers import wait_until
from tests import settings as base
lazy from recommender.models.state import State
lazy from recommender.pipeline import scheduler
lazy from recommender.serving.index import ServingIndex

ROUND_COUNT, PROCESS_COUNT = 2, 4
TAG = "ours-list"


def build_environment(**values):
    values = {"database": settings.DATABASES["default"], "RECOMMENDER": settings.RECOMMENDER} | values
    return os.environ | {"BENCH_SETTINGS": json.dumps(values)}


class WebProcess(subprocess.Popen):
    def __init__(self, *tags, **values):
        command, pipe = [sys.executable, "-m", "bench.process", *tags], subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=build_environment(**values))

    def send_command(self, *command):
        print(json.dumps(command), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


def time_visits(processes, visits):
    """Send each page view to a random process, with and without the tag. Return the seconds that it adds."""
    differences = []
    for visit in visits:
        cookie = referrer = ""
        for path in visit:
            duration, cookie = random.choice(processes).send_command("view", TAG, path, cookie, referrer)
            differences.append(
                duration - random.choice(processes).send_command("view", "bare", path, cookie, referrer)[0]
            )
            referrer = f"http://localhost{path}"
    return differences


def main():
    page_count = 5000 if harness.parse_arguments().quick else 50_000
    with harness.create_project(TRUSTED=["^/page/"], PROBE_PUBLIC_URLS=False), ExitStack() as stack:
        prepare_site(simulate.generate_visits(5 * page_count, page_count))
        processes = [stack.enter_context(WebProcess("bare", TAG)) for _ in range(PROCESS_COUNT)]
        visits, index = iter(generate_paths(ROUND_COUNT * 5000, page_count, 2)), ServingIndex()
        samples, cpu_times, update_times = defaultdict(list), defaultdict(float), []
        random.seed(0)

        def take_visits(count):
            return [next(visits) for _ in range(count)]

        def get_cpu_time():
            return sum(process.send_command("cpu") for process in processes)

        def measure_sample(name, sample):
            cpu_time = get_cpu_time()
            samples[name] += time_visits(processes, sample)
            cpu_times[name] += get_cpu_time() - cpu_time

        for process in processes:
            process.send_command("index")
        for number in range(ROUND_COUNT):
            time_visits(processes, take_visits(1000))
            for _ in range(5):
                repeated = take_visits(15)
                time_visits(processes, repeated * 12)
                measure_sample("Warm", repeated * 10)
                measure_sample("By popularity", take_visits(150))
            simulate.store_visits(
                simulate.generate_visits(page_count // 20, page_count, seed=10 + number), days=1
            )
            cpu_time = get_cpu_time()
            # The second run refits the model, which changes every list.
            assert scheduler.run_mining(force=number == 1)
            wait_until(lambda: index.read_overlay().generation == State.load().generation)
            time.sleep(2.2)
            update_times.append(get_cpu_time() - cpu_time)
            measure_sample("Just after a new generation", take_visits(200))
        for process in processes:
            process.send_command("verify")

        means = {name: mean(values) + cpu_times[name] / len(values) for name, values in samples.items()}
        harness.print_table(
            f"µs added to a page: {page_count:,} simulated pages, {PROCESS_COUNT} processes",
            ["Pages", "Mean, with background CPU", "p99", "Mean ÷ warm"],
            (
                (
                    name,
                    f"{1e6 * value:.0f}",
                    f"{1e6 * quantiles(samples[name], n=100)[98]:.0f}",
                    f"{value / means['Warm']:.2f}×",
                )
                for name, value in means.items()
            ),
        )
        other_apps = [app for app in base.INSTALLED_APPS if app != "recommender"]
        baseline = stack.enter_context(WebProcess("bare", INSTALLED_APPS=other_apps))
        baseline.send_command("view", "bare", "/page/0/")
        megabytes, has_numpy = max(process.send_command("memory") for process in processes)
        rows = [
            (
                "Private memory added to a web process",
                f"{megabytes - baseline.send_command('memory')[0]:.1f} MB",
            ),
            ("NumPy in a web process", "yes" if has_numpy else "no"),
            ("Background CPU for a routine run, and for a refit", "{:.1f} s, {:.1f} s".format(*update_times)),
        ]
        harness.print_table("Other costs", ["Cost", "Value"], rows)


if __name__ == "__main__":
    main()
