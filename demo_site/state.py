"""The demo's data directory, and the JSON files that its processes share."""

import json
import os
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DATA_DIRECTORY = Path(os.environ.get("DEMO_DIR") or ROOT / ".demo").resolve()
# The secret key and the admin's password, kept from one start to the next.
SECRETS_FILE = DATA_DIRECTORY / "secrets.json"
# The URL and any servers of the demo that is running now.
RUNTIME_FILE = DATA_DIRECTORY / "running.json"


def read_json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_text())) if file.exists() else {}


def write_json(file: Path, values: dict[str, Any]) -> None:
    file.touch(0o600)
    file.write_text(json.dumps(values))
