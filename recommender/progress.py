"""Progress bars, shown only on a terminal."""

from threading import RLock
from typing import NoReturn

from tqdm import tqdm

# The default lock starts a multiprocessing resource tracker, which warns of a leak after SIGTERM.
tqdm.set_lock(RLock())


def create_progress_bar(label: str, total: int | None = None, unit: str = "") -> tqdm[NoReturn]:
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, disable=None, leave=False)
