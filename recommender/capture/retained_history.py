"""The persistent cookie of HISTORY_RETENTION_DAYS: page ids and times, with no identifier."""

import struct
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter

from django.core.signing import BadSignature, Signer

from recommender.conf import get_config
from recommender.time_units import DAY

MAX_PAGES = 150

type ReadTimes = dict[int, int]
"""The time at which each page id was last read, oldest first."""

_ENTRY = struct.Struct("<II")
_SALT = "recommender.history.1"


def decode_read_times(values: Iterable[str]) -> ReadTimes:
    """Merge the entries of the cookies' `values` that have not expired. An invalid value has none."""
    entries: list[tuple[int, int]] = []
    for value in values:
        with suppress(BadSignature):
            entries += _ENTRY.iter_unpack(urlsafe_b64decode(Signer(salt=_SALT).unsign(value) + "=="))
    oldest_time = time.time() - get_config().HISTORY_RETENTION_DAYS * DAY
    entries.sort(key=itemgetter(1))
    return {page_id: read_time for page_id, read_time in entries if read_time > oldest_time}


def encode_read_times(read_times: ReadTimes) -> str:
    data = b"".join([_ENTRY.pack(*entry) for entry in read_times.items()][-MAX_PAGES:])
    return Signer(salt=_SALT).sign(urlsafe_b64encode(data).rstrip(b"=").decode())
