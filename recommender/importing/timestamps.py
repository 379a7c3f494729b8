"""Timestamps as servers and spreadsheets write them, to Unix time. An unreadable one is NaN."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from functools import lru_cache
from math import nan

import numpy as np
lazy from dateutil import parser

from recommender.importing.fields import NULL_VALUES, Batch, normalize_name
from recommender.importing.page_views import Column
from recommender.importing.report import InvalidImportError
from recommender.time_units import DAY

MAX_CLOCK_SKEW = 300
"""Seconds by which another machine's clock may be ahead of this one's."""

_MAX_LENGTH = 80
_NUMBER = re.compile(r"\d+([.,]\d+)?|\d\.\d{7,}e\+?\d\d", re.ASCII)
_GROUPED_DIGITS = re.compile(r"\d{1,3}(?:[,.'\s]\d{3}){3,}")
# 20241231, with or without a time, as Google Analytics writes it. Unix times start with 20 only from 2033.
_PACKED_DATE = re.compile(r"20\d\d[01]\d[0-3]\d(\d\d){0,3}")
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\b\.?)?"
    r"\s*(z\b|utc|gmt)?\s*([+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_MINUTES_AND_SECONDS = re.compile(r"(?<=\d):\d\d:\d\d(?![:\d])(?:\.(\d+))?", re.ASCII)
_COLON_AFTER_YEAR = re.compile(r"(?<=/\d{4}):")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d\d|\d{4})")
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 2))
_SPREADSHEET_EPOCH_DAY = 25_569
# Fields that only sources with UTC timestamps have: W3C logs, Umami and Snowplow.
_UTC_SOURCES = {"csuristem", "urlquery", "derivedtstamp", "collectortstamp"}


class TimestampParser:
    """Parses one file's timestamps. `timezone` applies to those without an offset.

    Results are pairs: the Unix time if the day precedes the month, and if it follows it.
    """

    def __init__(self, timezone: tzinfo, date_order: str | None) -> None:
        self.timezone, self.date_order, self.has_used_timezone = timezone, date_order, False
        self._ambiguity = ""
        self.parse_text = lru_cache(50_000)(self._parse_text)

    def parse_batch(self, batch: Batch) -> tuple[Column, list[str]]:
        """Return an array of shape (2, rows) from the `time` and `date` fields, and the texts parsed."""
        names = {normalize_name(name) for name in batch.sources.values()}
        is_umami = batch.sources.get("path") == "url_path" and "eventtype" in names
        if is_umami or names & _UTC_SOURCES or normalize_name(batch.sources.get("time", "")).endswith("utc"):
            self.timezone = UTC
        texts = _join_date_and_time(batch)
        times = self._parse_column(texts)
        if not self._ambiguity and (rows := np.flatnonzero(np.abs(times[0] - times[1]) > 0)).size:
            line_number, text = batch.line_numbers[rows[0]], texts[rows[0]]
            self._ambiguity = f"line {line_number}: in {text!r} either the day or the month may come first"
        return times, texts

    def resolve_times(self, times: Column, line_numbers: Column) -> Column:
        """Choose between the day-first and month-first `times`, and refuse a time in the future."""
        is_missing = np.isnan(times)
        needs_dmy, needs_mdy = (is_missing[::-1] & ~is_missing).any(axis=1)
        if not self.date_order and needs_dmy != needs_mdy:
            self.date_order = "dmy" if needs_dmy else "mdy"
        if not self.date_order and (self._ambiguity or needs_dmy):
            cause = self._ambiguity or "some dates have the day first and others the month"
            raise InvalidImportError(f"{cause}. Give --date-order dmy or --date-order mdy.")
        resolved: Column = times[int(self.date_order == "mdy")].copy()
        if (rows := np.flatnonzero(resolved > datetime.now(UTC).timestamp() + MAX_CLOCK_SKEW)).size:
            moment = datetime.fromtimestamp(min(resolved[rows[0]], 2.5e11), UTC)
            raise InvalidImportError(
                f"line {line_numbers[rows[0]]}: its time, {moment:%Y-%m-%d %H:%M} UTC, is in the future. "
                "Correct or remove the line; if a time zone or the order of day and month is the cause, "
                "give --timezone or --date-order."
            )
        return resolved

    def _parse_column(self, texts: list[str]) -> Column:
        times = np.full((2, len(texts)), nan)
        if texts and _NUMBER.fullmatch(texts[0]):
            times[:] = _parse_unix_times(texts)
        else:
            lengths = np.fromiter(map(len, texts), np.int64, len(texts))
            for length in np.flatnonzero(np.bincount(lengths[lengths <= _MAX_LENGTH])):
                rows = np.flatnonzero(lengths == length)
                group = texts if len(rows) == len(texts) else [texts[row] for row in rows.tolist()]
                times[0, rows], times[1, rows] = self._parse_by_hour(group)
        if rows_left := np.flatnonzero(np.isnan(times).all(axis=0)).tolist():
            times[:, rows_left] = np.array([self.parse_text(texts[row]) for row in rows_left]).T
        return times

    def _parse_by_hour(self, texts: list[str]) -> Column:
        """Parse texts of one length: NumPy reads the minutes and seconds, and each hour is parsed once.

        A text with another layout than the first gives NaN.
        """
        if not (match := _MINUTES_AND_SECONDS.search(texts[0])):
            return np.full((2, len(texts)), nan)
        data = bytearray(" ".join([*texts, ""]), "ascii", "replace")
        codes = np.frombuffer(data, np.uint8).reshape(len(texts), -1)
        start = match.start()
        positions = [start + 1, start + 2, start + 4, start + 5, *range(*match.span(1))]
        separators = [start, start + 3, *([start + 6] if match[1] else [])]
        digits = codes.T[positions] - np.uint8(ord("0"))
        is_valid = (digits < 10).all(axis=0) & (digits[0] < 6) & (digits[2] < 6)
        is_valid &= (codes.T[separators] == codes.T[separators, :1]).all(axis=0)
        is_valid &= codes[:, match.end()] != ord(":")
        codes[:, positions] = ord("0")
        hours = codes.view(f"S{codes.shape[1]}").ravel()
        is_new_hour = np.append(True, hours[1:] != hours[:-1])
        parsed = np.array([self.parse_text(hour.decode()[:-1]) for hour in hours[is_new_hour].tolist()])
        seconds = np.einsum("i,ij->j", [600, 60, 10, *0.1 ** np.arange(len(positions) - 3)], digits)
        times: Column = parsed.T.take(np.cumsum(is_new_hour) - 1, axis=1) + np.where(is_valid, seconds, nan)
        return times

    def _parse_text(self, text: str) -> tuple[float, float]:
        if len(text) > _MAX_LENGTH:
            return nan, nan
        if _GROUPED_DIGITS.fullmatch(text):
            text = re.sub(r"\D", "", text)
        try:
            if ":" in text or not _NUMBER.fullmatch(text):
                seconds = self._convert_datetime(datetime.fromisoformat(text))
            elif _PACKED_DATE.fullmatch(text):
                seconds = self._convert_datetime(datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}"))
            else:
                seconds = self._convert_number(float(text.replace(",", ".")))
        except ValueError:
            return self._parse_free_form(_COLON_AFTER_YEAR.sub(" ", text.strip("[]")))
        return seconds, seconds

    def _convert_datetime(self, moment: datetime) -> float:
        if moment.tzinfo is None:
            self.has_used_timezone, moment = True, moment.replace(tzinfo=self.timezone)
        return moment.timestamp()

    def _convert_number(self, number: float) -> float:
        """Convert a spreadsheet's day number, or a Unix time in any unit from seconds to nanoseconds."""
        if 30_000 < number < 80_000:
            seconds = round((number - _SPREADSHEET_EPOCH_DAY) * DAY)
            return self._convert_datetime(datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None))
        return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 <= number / unit < 1e11), nan)

    def _parse_free_form(self, text: str) -> tuple[float, float]:
        time_of_day = time()
        if match := _TIME_OF_DAY.search(text):
            hour, minute, second, fraction, meridiem, utc, offset = match.groups("")
            hours = int(hour) % 12 + 12 * (meridiem in "pP") if meridiem else int(hour)
            suffix = offset or ("Z" if utc else "")
            try:
                time_of_day = time.fromisoformat(
                    f"{hours:02}:{minute}:{second or '00'}.{fraction or 0}{suffix}"
                )
            except ValueError:
                return nan, nan
            text = f"{text[: match.start()].removesuffix('T')} {text[match.end() :].partition('(')[0]}"
        day_first, month_first = (
            self._convert_datetime(datetime.combine(day, time_of_day)) if day else nan
            for day in _parse_date(text.strip().strip(","))
        )
        return day_first, month_first


def is_time_of_day(text: str) -> bool:
    """Return whether `text` is a time with no date."""
    return bool(_TIME_OF_DAY.fullmatch(text))


def is_date_and_time(text: str) -> bool:
    return ":" in text and not np.isnan(TimestampParser(UTC, None).parse_text(text)).all()


def _join_date_and_time(batch: Batch) -> list[str]:
    dates, times = batch.columns.get("date"), batch.columns.get("time")
    if times is None or dates is None:
        return times or dates or [""] * len(batch)
    if not is_time_of_day(next((text for text in times if text not in NULL_VALUES), "")):
        return times
    # A date without its time must stay unreadable, and not become midnight.
    return [f"{day} {text}" if ":" in text else text for day, text in zip(dates, times, strict=True)]


def _parse_unix_times(texts: list[str]) -> Column:
    """Parse Unix times from 2001 to 2033, which no other notation resembles. Other texts give NaN."""
    seconds = np.full(len(texts), nan)
    # 1.70964E+12 is a time that a spreadsheet has rounded.
    if "E" not in "".join(texts):
        with suppress(ValueError):
            numbers = np.array(texts, float)
            for unit in (1, 1e3, 1e6, 1e9):
                np.divide(numbers, unit, out=seconds, where=(numbers >= 1e9 * unit) & (numbers < 2e9 * unit))
    return seconds


@lru_cache(4096)
def _parse_date(text: str) -> tuple[date | None, date | None]:
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = map(int, match.groups())
        year += 0 if year > 99 else 2000 if year < 70 else 1900
        return _create_date(year, second, first), _create_date(year, first, second)
    try:
        # dateutil fills in missing parts, so different results for two defaults reveal an incomplete date.
        one, other = (parser.parse(text, default=default, ignoretz=True) for default in _DEFAULT_DATES)
    except ValueError, ArithmeticError:
        return None, None
    return (one.date(), one.date()) if one == other and one.time() == time() else (None, None)


def _create_date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None
