"""Bar chart geometry, in percent so that labels keep their font size at any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from recommender.analytics.statistics import Lift
from recommender.dashboard import formatting

MIN_DAYS = 14
MAX_DAYS = 180


class Bar(NamedTuple):
    label: str
    text: str
    width: str


def build_bars(shares: Mapping[str, float]) -> list[Bar]:
    return [Bar(label, formatting.format_percent(share), f"{share:.1%}") for label, share in shares.items()]


def build_daily_chart(
    values: Mapping[int, Sequence[float]],
    series: Sequence[str],
    format_value: Callable[[float], str] = formatting.format_count,
) -> dict[str, Any] | None:
    """Build a bar for each day of `values`, stacked in the order of `series`. Return None if all are 0."""
    if not any(map(any, values.values())):
        return None
    days = list(range(min(*values, max(values) - MIN_DAYS + 1), max(values) + 1))
    if len(days) > MAX_DAYS:
        # Omit empty days: an old imported log can precede live traffic by years.
        days = sorted(values)[-MAX_DAYS:]
    top = _compute_axis_maximum(max(sum(values.get(day, ())) for day in days) or 1)
    column_width, columns = 1 / len(days), []
    for index, day in enumerate(days):
        parts, height = [], 0.0
        for value in values.get(day, ()):
            height += value / top
            parts.append({"y": f"{1 - height:.2%}", "height": f"{value / top:.2%}"})
        if parts:
            amounts = (
                f"{name}: {format_value(value)}" for name, value in zip(series, values[day], strict=True)
            )
            tip = "\n".join([formatting.format_short_date(day), *amounts])
            columns.append({"x": f"{(index + 0.12) * column_width:.3%}", "parts": parts, "tip": tip})
    return {
        "columns": columns,
        "width": f"{0.76 * column_width:.3%}",
        "levels": [format_value(level) for level in (top, top / 2, 0)],
        "days": [formatting.format_short_date(day) for day in (days[0], days[len(days) // 2], days[-1])],
        "series": series,
    }


def build_interval_axis(lift: Lift) -> dict[str, str]:
    """Return the positions of `lift`'s bounds and estimate on an axis centred on zero."""
    axis_radius = 1.15 * max(-lift.low, lift.high, 0.01)
    return {name: f"{0.5 + value / axis_radius / 2:.1%}" for name, value in lift._asdict().items()}


def _compute_axis_maximum(value: float) -> float:
    """Round `value` up to a round number whose half is also round, and is an integer for counts."""
    unit = 10.0 ** math.floor(math.log10(value))
    steps = (2, 4, 6, 8, 10) if unit == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return next((step * unit for step in steps if step * unit >= value), 10 * unit)
