"""The state of a run in progress, within one worker."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NoReturn

from tqdm import tqdm

from recommender.models.runs import Run
from recommender.pipeline.artifacts import ArtifactStore
from recommender.pipeline.leases import Lease
from recommender.pipeline.planning import Plan, SitePlan

PROGRESS_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class SiteResult:
    """The base class of what a stage returns for one block."""

    site_name: str


@dataclass(frozen=True)
class JobResult:
    value: SiteResult | None
    seconds: float


@dataclass
class RunContext:
    run_id: int
    lease: Lease
    store: ArtifactStore
    plan: Plan
    progress_bar: tqdm[NoReturn] | None = None
    results: dict[str, list[JobResult]] = field(default_factory=dict)
    """The results of each finished stage, in block order."""
    executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    """For work that needs no database, and may continue during later stages."""
    stage_name: str = ""
    progress_range: tuple[float, float] = (0, 0)
    """The run's progress at the start and at the end of the current job."""
    job_started_at: float = 0
    reported_at: float = 0

    def get_results[R: SiteResult](self, result_class: type[R], site: SitePlan | None = None) -> list[R]:
        """Return the earlier stages' results of `result_class`, for `site` or for all sites."""
        values = (result.value for results in self.results.values() for result in results)
        matches = [value for value in values if isinstance(value, result_class)]
        return [value for value in matches if site is None or value.site_name == site.name]

    def start_job(self, stage_name: str, progress_range: tuple[float, float]) -> None:
        self.stage_name, self.progress_range = stage_name, progress_range
        self.job_started_at, self.reported_at = time.monotonic(), 0
        self.report_progress(0)

    @property
    def job_seconds(self) -> float:
        return time.monotonic() - self.job_started_at

    def report_progress(self, fraction: float) -> None:
        """Record that `fraction` of the current job is done."""
        if time.monotonic() - self.reported_at < PROGRESS_INTERVAL_SECONDS:
            return
        start, end = self.progress_range
        progress = start + (end - start) * fraction
        if self.progress_bar is not None:
            self.progress_bar.n, self.progress_bar.bar_format = progress, "{l_bar}{bar}| {elapsed}"
            self.progress_bar.set_description(f"Mining: {self.stage_name}")
        Run.objects.advance_progress(self.run_id, self.stage_name, progress)
        # After the write, which on SQLite may have waited for longer than the interval.
        self.reported_at = time.monotonic()
