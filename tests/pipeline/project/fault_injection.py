"""Imported by a worker that logs each job, fails one job once, and is killed at the end of another."""

import os
import signal
from pathlib import Path

from celery import current_task
from django.conf import settings

from demo_site.servers import wait_until
from recommender.pipeline import leases, stages

leases.TIMEOUT_SECONDS = 3
JOB_LOG = Path(settings.JOB_LOG)
original_execute_job = stages.execute_job


def execute_job(context, stage_name, block_index):
    with JOB_LOG.open("a+") as log:
        log.seek(0)
        is_first_attempt = f"{stage_name} {block_index} " not in log.read()
        log.write(f"{stage_name} {block_index} {current_task.request.hostname}\n")
    # Hold the first block until the other worker has one too.
    wait_until(lambda: len({line.split()[-1] for line in JOB_LOG.read_text().splitlines()}) == 2)
    result = original_execute_job(context, stage_name, block_index)
    if is_first_attempt and (stage_name, block_index) == ("count", 5):
        raise ConnectionError("Injected transient failure")
    if is_first_attempt and (stage_name, block_index) == ("rank", 3):
        os.kill(os.getpid(), signal.SIGKILL)
    return result


stages.execute_job = execute_job
