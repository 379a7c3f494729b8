"""The status report's types, and formatting for its messages."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import parse_qs, unquote, urlsplit

from django.utils.timesince import timesince

from recommender.conf import get_config

type Level = Literal["ok", "waiting", "warning", "error"]
type Figures = dict[str, int]

LEVELS: tuple[Level, ...] = ("ok", "waiting", "warning", "error")


@dataclass(frozen=True)
class Finding:
    """One line of the report. The level "waiting" is normal on a new site."""

    key: str
    level: Level
    message: str
    fix: str = ""


@dataclass(frozen=True)
class HealthReport:
    findings: list[Finding] = field(default_factory=list)
    # A figure that could not be read is omitted.
    figures: Figures = field(default_factory=dict)

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level != "ok"]

    @property
    def level(self) -> Level:
        return max((finding.level for finding in self.findings), key=LEVELS.index)


def format_age(timestamp: float) -> str:
    if (seconds := max(0, time.time() - timestamp)) < 120:
        return f"{seconds:.0f} s"
    return timesince(datetime.fromtimestamp(timestamp, UTC), depth=1).replace("\xa0", " ")


def format_cause(cause: object) -> str:
    """Format an error as a one-line sentence, with the password in REDIS_URL redacted."""
    text, url = " ".join(str(cause).split()), urlsplit(get_config().REDIS_URL or "")
    for password in url.password, unquote(url.password or ""), *parse_qs(url.query).get("password", []):
        text = text.replace(password, "***") if password else text
    return text if text.endswith((".", "?")) else text + "."
