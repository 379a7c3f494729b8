import time

import pytest
from django.core.management import call_command

from recommender.models.runs import TaskLease


@pytest.mark.parametrize("lease_name", ["collect", "check", "mine"])
def test_the_command_says_why_it_waits_for_a_killed_worker(db, capsys, monkeypatch, lease_name):
    TaskLease.objects.create(name=lease_name, holder="killed", expires=time.time() + 40)
    monkeypatch.setattr(time, "sleep", lambda _: TaskLease.objects.filter(holder="killed").update(expires=0))
    call_command("recommender_mine")
    waiting, outcome = capsys.readouterr().out.splitlines()
    assert waiting.startswith("Waiting for another worker")
    assert outcome.startswith("Published")

    call_command("recommender_mine")
    assert "Waiting" not in capsys.readouterr().out
