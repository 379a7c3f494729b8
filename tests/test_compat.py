"""The parts of compat that no feature's test covers."""

from recommender import compat
from tests.conftest import ROOT, run_python

GEVENT_SCRIPT = """
from gevent import monkey
monkey.patch_all()
from threading import get_native_id
from recommender import compat
replies = compat.create_native_queue()
compat.start_native_thread(lambda: replies.put(get_native_id()))
print(replies.get(timeout=30) != get_native_id(), compat.is_test_run())
"""


def test_thread_is_native_under_gevent_and_test_run_is_detected():
    assert run_python("-c", GEVENT_SCRIPT, cwd=ROOT) == "True False\n"
    assert compat.is_test_run()
