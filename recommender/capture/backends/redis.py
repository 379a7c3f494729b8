"""Live visits in Redis: one string for each log, and two sorted sets of their keys by last event time."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from django.utils.encoding import force_str
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from recommender import compat
from recommender.capture.backends.base import Batch, LogEntry
from recommender.capture.backends.sql import DatabaseBackend
from recommender.capture.errors import record_error
from recommender.capture.log import MAX_BYTES, RETENTION_SECONDS
from recommender.conf import get_config

TIMEOUT = 2
"""Two attempts fit within `background.EXIT_TIMEOUT`, which leaves an exiting process time to fall back."""
RETRY_INTERVAL = 10
# The hash tag puts all keys in one Cluster slot.
PREFIX = "recommender:{live}:"
ONE_LINE_LOGS, LONGER_LOGS, BATCH = PREFIX + "single", PREFIX + "longer", PREFIX + "batch"

_APPEND_SCRIPT = f"""
for i = 3, #KEYS do
  local log, text, line_count, time = KEYS[i], ARGV[3 * i - 7], ARGV[3 * i - 6], ARGV[3 * i - 5]
  local size = redis.call('STRLEN', log)
  if size < {MAX_BYTES} then redis.call('APPEND', log, text) end
  redis.call('EXPIRE', log, {RETENTION_SECONDS})
  local stored_time = size > 0 and (redis.call('ZSCORE', KEYS[2], log) or redis.call('ZSCORE', KEYS[1], log))
  if stored_time and tonumber(stored_time) > tonumber(time) then time = stored_time end
  local queue = size == 0 and line_count == '1' and KEYS[1] or KEYS[2]
  if redis.call('ZADD', queue, time, log) == 1 then
    if size > 0 then redis.call('ZREM', KEYS[1], log) end
    if redis.call('ZCARD', queue) > tonumber(ARGV[1]) then
      redis.call('DEL', redis.call('ZPOPMIN', queue)[1])
    end
  end
end
for i = 1, 2 do redis.call('EXPIRE', KEYS[i], {RETENTION_SECONDS}) end
"""

# The first write is a removal, because a full Redis then lets the script continue.
_CLAIM_SCRIPT = f"""
if redis.call('EXISTS', KEYS[1]) == 0 then
  for _, queue in ipairs({{KEYS[2], KEYS[3]}}) do
    for _, log in ipairs(redis.call('ZRANGEBYSCORE', queue, '-inf', ARGV[2], 'LIMIT', 0, ARGV[3])) do
      redis.call('ZREM', queue, log)
      redis.call('RPUSH', KEYS[1], redis.call('GET', log) or '')
      redis.call('DEL', log)
    end
    if redis.call('EXISTS', KEYS[1]) == 1 then
      redis.call('LPUSH', KEYS[1], ARGV[1])
      break
    end
  end
  redis.call('EXPIRE', KEYS[1], {RETENTION_SECONDS})
end
return redis.call('LRANGE', KEYS[1], 0, -1)
"""

_RELEASE_SCRIPT = "if redis.call('LINDEX', KEYS[1], 0) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


def create_client(url: str) -> Any:
    # redis-py's default of ten retries would multiply the timeout.
    options: dict[str, Any] = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry": Retry(NoBackoff(), 1),
    }
    parts = urlsplit(url)
    if parts.scheme.endswith("+cluster"):
        return redis.RedisCluster.from_url(url.replace("+cluster", "", 1), **options)
    if parts.scheme == "redis+sentinel":
        hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
        service, _, database = parts.path.strip("/").partition("/")
        sentinel: Any = redis.Sentinel(
            [(host.hostname or "", host.port or 26379) for host in hosts], **options
        )
        credentials = {"username": unquote(parts.username or ""), "password": unquote(parts.password or "")}
        return sentinel.master_for(service, db=int(database or 0), **credentials)
    return redis.Redis.from_url(url, protocol=2, **options)


class RedisBackend:
    """While Redis fails, entries go to `fallback`. They rejoin their logs before any is claimed."""

    def __init__(self, url: str, fallback: DatabaseBackend) -> None:
        self._url, self._fallback = url, fallback
        self._retry_time = 0.0

    @cached_property
    def _client(self) -> Any:
        # Lazy, because a Cluster client connects when it is created.
        return create_client(self._url)

    def append_entries(self, entries: Sequence[LogEntry]) -> None:
        if monotonic() >= self._retry_time:
            try:
                return self._append_to_redis(entries)
            except Exception as error:
                record_error("redis", error)
                self._retry_time = monotonic() + RETRY_INTERVAL
        return self._fallback.append_entries(entries)

    def _append_to_redis(self, entries: Sequence[LogEntry]) -> None:
        keys = [ONE_LINE_LOGS, LONGER_LOGS, *(PREFIX + entry.visit_id for entry in entries)]
        values = [value for entry in entries for value in entry[1:]]
        self._run_script(_APPEND_SCRIPT, keys, get_config().MAX_LIVE_VISITS, *values)

    def claim_batch(self, idle_since: float, limit: int) -> Batch | None:
        # Only claims can make room in a full Redis.
        with suppress(OutOfMemoryError):
            self._fallback.move_entries(self._append_to_redis)
        keys = [BATCH, LONGER_LOGS, ONE_LINE_LOGS]
        # The reply is bytes or text, depending on the URL's `decode_responses`.
        reply = list(
            map(force_str, self._run_script(_CLAIM_SCRIPT, keys, secrets.token_hex(16), idle_since, limit))
        )
        return Batch(reply[0], reply[1:]) if reply else None

    def release_batch(self, name: str) -> None:
        self._run_script(_RELEASE_SCRIPT, [BATCH], name)

    def _run_script(self, script: str, keys: Sequence[str], *arguments: object) -> Any:
        try:
            return self._client.eval(script, len(keys), *keys, *arguments)
        except redis.ConnectionError:
            compat.clear_ssl_errors()
            raise

    def count_visits(self) -> int:
        return sum(self._client.zcard(key) for key in (ONE_LINE_LOGS, LONGER_LOGS))

    def get_oldest_time(self) -> float | None:
        heads = (self._client.zrange(key, 0, 0, withscores=True) for key in (ONE_LINE_LOGS, LONGER_LOGS))
        return min((head[0][1] for head in heads if head), default=None)

    def clear(self) -> None:
        for key in self._client.scan_iter(PREFIX + "*", count=1000):
            self._client.delete(key)
