"""Localized formats for numbers and dates."""

from datetime import date, datetime, timedelta

from django.utils.formats import date_format, number_format
from django.utils.timezone import get_current_timezone
from django.utils.translation import gettext as _

EMPTY_VALUE = "–"


def format_count(value: float) -> str:
    return number_format(round(value), force_grouping=True)


def format_decimal(value: float, decimal_places: int = 2) -> str:
    # number_format truncates instead of rounding.
    return number_format(f"{value:.{decimal_places}f}", decimal_places, force_grouping=True)


def format_money(value: float, currency: str) -> str:
    return f"{format_decimal(value)}\xa0{currency}".strip()


def append_currency(label: str, currency: str) -> str:
    return f"{label} ({currency})" if currency else label


def format_score(value: float) -> str:
    return (
        format_decimal(value, 2 if value >= 1 else 4) if value >= 0.0001 else f"< {format_decimal(0.0001, 4)}"
    )


def format_percent(value: float | None) -> str:
    if value is None:
        return EMPTY_VALUE
    # Indirect rules are small, and would all read 0.0%.
    decimal_places = 1 if value == 0 or abs(value) >= 0.01 else 2 if abs(value) >= 0.001 else 3
    return _("%(number)s%%") % {"number": format_decimal(100 * value, decimal_places)}


def format_change(value: float) -> str:
    return ("−" if value < 0 else "+") + _("%(number)s%%") % {"number": format_decimal(100 * abs(value), 1)}


def format_seconds(value: float) -> str:
    return _("%(number)s s") % {"number": format_decimal(value, 2 if value < 10 else 0)}


def compute_ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def get_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def format_short_date(day: int) -> str:
    # Translators: a short date on a chart, in Django's date format.
    return date_format(get_date(day), _("M j"))


def get_datetime(timestamp: float | None) -> datetime | None:
    """Convert seconds since 1970 to the current time zone. 0 and None mean never."""
    return datetime.fromtimestamp(timestamp, get_current_timezone()) if timestamp else None
