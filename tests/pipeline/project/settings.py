"""The tests' settings, for a web server, worker or beat in another process."""

import json
import os

from tests.settings import *  # noqa: F403

globals().update(json.loads(os.environ["PROJECT_SETTINGS"]))
ROOT_URLCONF = "tests.pipeline.project.urls"
