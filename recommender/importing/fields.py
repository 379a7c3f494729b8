"""The fields that the importer reads, and their names in log formats, JSON lines and CSV headers."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from recommender.importing.page_views import Column

_HEADERS = "Sec-Fetch-Mode Sec-Fetch-Dest Sec-Purpose Purpose X-Sec-Purpose X-Purpose X-Moz Sec-GPC DNT "
_HEADERS += "HX-Request HX-Boosted HX-History-Restore-Request Turbo-Frame X-Turbo-Request-Id X-Requested-With"
NULL_VALUES = frozenset(
    ("", "-", "\\N", "NULL", "null", "None", "NaN", "nan", "NA", "N/A", "n/a", "(not set)")
)
NULL_VALUES |= {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def _list_header_names(*headers: str) -> str:
    """Return what nginx, Traefik, Caddy, W3C logs and others call these request headers."""
    prefixes = ("http", "request", "requestheaders", "httprequestheaders", "reqheaders", "headers", "cs", "")
    return " ".join(prefix + header.replace("-", "").lower() for header in headers for prefix in prefixes)


# Each field's names in order of preference, in lower case and without punctuation. A nested JSON key is
# joined to its parents: httpRequest.remoteIp is httprequestremoteip.
FIELD_NAMES = {
    "visit": "visit visitid idvisit session sessionid sessionkey gasessionid domainsessionid",
    # Part of the visit id, which may be unique only per user.
    "user": "userpseudoid fullvisitorid domainuserid",
    # Groups page views where there is no visit id.
    "visitor": "visitorid visitor anonymousid userid user distinctid",
    "event": "eventtype event eventname actiontype",
    "path": "requesturi urloriginal urlfull path urlpath pagepath url pageurl pagelocation currenturl "
    "pathname uri page pageurlpath requestpath requesturl clientrequesturi clientrequestpath "
    "httprequestrequesturl csuristem documenturi rawuri requrl actionurl contextpageurl",
    "query": "urlquery args querystring csuriquery pageurlquery",
    "time": "startutc edgestarttimestamp derivedtstamp time timestamp datetime createdat eventtime "
    "eventtimestamp viewedat visitedat ts timeiso8601 timelocal msec created when hittime viewtime "
    "visittime servertime datehourminute collectortstamp actiontimestamp",
    "date": "date day eventdate serverdate",
    "host": "site xhostheader urldomain host httphost requesthost clientrequesthost vhost virtualhost "
    "servername cshost pageurlhost hostname",
    "address": "clientip requestclientip clienthost remoteaddr remoteip requestremoteip requestremoteaddr "
    "httprequestremoteip cip sourceip sourceaddress clientaddress remoteaddress reqremoteaddress "
    "remotehost ip ipaddress client address",
    "forwarded": _list_header_names("CF-Connecting-IP", "True-Client-IP", "X-Forwarded-For", "X-Real-IP")
    + " httpforwarded requestheadersforwarded forwardedfor xff proxyaddxforwardedfor proxyprotocoladdr",
    "agent": _list_header_names("User-Agent")
    + " useragentoriginal clientrequestuseragent httprequestuseragent agent ua",
    "referrer": _list_header_names("Referer", "Referrer")
    + " clientrequestreferer httprequestreferer httprequestreferrer",
    "request": "request requestline",
    "method": "method requestmethod httpmethod csmethod clientrequestmethod httprequestmethod "
    "httprequestrequestmethod reqmethod verb",
    "status": "status downstreamstatus edgeresponsestatus httpresponsestatuscode httprequeststatus scstatus "
    "statuscode responsestatus responsecode httpstatus resstatuscode response",
    "content_type": "senthttpcontenttype downstreamcontenttype respheaderscontenttype sccontenttype "
    "edgeresponsecontenttype httpresponsemimetype",
}
OPTION_FIELDS = tuple(FIELD_NAMES)
"""The fields that --column can set."""
HEADER_FIELDS = {
    f"HTTP_{header.upper().replace('-', '_')}": _list_header_names(header) for header in _HEADERS.split()
}
FIELD_NAMES |= HEADER_FIELDS | {
    # Text of a preset that may hold a forwarded address.
    "extra": "presetextra",
    # Marks a CloudFront log.
    "edge_location": "xedgelocation",
}
GROUPING_FIELDS = {"visit", "user", "visitor", "address", "forwarded"}
"""A file needs one of these fields to group its page views into visits."""
_LIST_FIELDS = ("address", "forwarded", "extra")
_PUNCTUATION = re.compile(r"[\W_]")


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Drop case, punctuation, and the containers in which PostHog, GA4 and Google Cloud nest fields."""
    text = _PUNCTUATION.sub("", unicodedata.normalize("NFKC", name).casefold())
    return text.removeprefix("properties").removeprefix("eventparams").removeprefix("jsonpayload")


class FieldMapper:
    """Maps a file's names to fields. `overrides` has --column's name for a field, or "" to ignore it."""

    def __init__(self, field_names: Mapping[str, str], overrides: Mapping[str, str]) -> None:
        self.field_names, self.overrides = field_names, overrides
        self._ranks = {
            name: (field_name, rank)
            for field_name, names in field_names.items()
            if field_name not in overrides
            for rank, name in enumerate(names.split())
        }
        self._ranks |= {normalize_name(name): (key, 0) for key, name in overrides.items() if name}
        self.prefixes = {name[:length] for name in self._ranks for length in range(len(name))}

    def find_field(self, name: str) -> tuple[str, int] | None:
        """Return the field that `name` denotes, and the rank of that name."""
        without_unit = normalize_name(name.partition("(")[0]).removesuffix("utc")
        return self._ranks.get(normalize_name(name)) or self._ranks.get(without_unit)

    def map_names(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Return the indices in `names` of each field: the best one, or all for a list of addresses."""
        matches = sorted(
            (match, index) for index, name in enumerate(names) if (match := self.find_field(name))
        )
        indices: dict[str, list[int]] = {}
        for (field_name, _), index in matches:
            if field_name not in indices or field_name in _LIST_FIELDS:
                indices.setdefault(field_name, []).append(index)
        return indices


@dataclass
class Batch:
    """Consecutive records of a file, as one list of strings per field."""

    line_numbers: Column
    columns: dict[str, list[str]] = field(default_factory=dict)
    # The file's own name for each field.
    sources: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def add_field(self, field_name: str, names: Iterable[str], columns: Sequence[list[str]]) -> None:
        self.sources[field_name] = " + ".join(dict.fromkeys(names))
        self.columns[field_name] = (
            columns[0] if len(columns) == 1 else list(map(" ".join, zip(*columns, strict=True)))
        )

    def select_rows(self, mask: Column) -> Batch:
        if mask.all():
            return self
        selectors = mask.tolist()
        columns = {name: list(compress(values, selectors)) for name, values in self.columns.items()}
        return Batch(self.line_numbers[mask], columns, self.sources)


class _Cache(dict[Any, int]):
    """A memoized function whose hits run no Python code."""

    def __init__(self, function: Callable[..., int], fields: tuple[str, ...]) -> None:
        self.function, self.fields = function, fields

    def __missing__(self, key: Any) -> int:
        if isinstance(key, str):
            result = self[key] = self.function(**{self.fields[0]: key})
        else:
            result = self[key] = self.function(**dict(zip(self.fields, key, strict=True)))
        return result


class RowFunction:
    """Calls `function` once per distinct row of a batch, with the `fields` that it has as keywords."""

    def __init__(self, function: Callable[..., int], *fields: str, max_size: int = 100_000) -> None:
        self.function, self.fields, self.max_size = function, fields, max_size
        self._caches: dict[tuple[str, ...], _Cache] = {}

    def __call__(self, batch: Batch) -> Column:
        fields = tuple(name for name in self.fields if name in batch.columns)
        if not fields:
            return np.full(len(batch), self.function(), np.int64)
        if (cache := self._caches.get(fields)) is None or len(cache) > self.max_size:
            cache = self._caches[fields] = _Cache(self.function, fields)
        columns = [batch.columns[name] for name in fields]
        keys = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        return np.fromiter(map(cache.__getitem__, keys), np.int64, len(batch))
