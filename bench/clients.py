"""Clients that call Django's WSGI and ASGI handlers in process, and time each page view."""

import asyncio
import io
import json
from time import perf_counter, process_time, thread_time

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler

from bench.page_settings import BASE_MIDDLEWARE, OUR_MIDDLEWARE
from demo_site.servers import wait_until
from tests.browsers import AGENT
lazy from recommender.capture import errors
lazy from recommender.capture.backends import event_buffer
lazy from recommender.serving.loader import loader


def get_background_cpu_time():
    """Return the CPU seconds that this process's other threads have used, after flushing the page views."""
    event_buffer.flush()
    return process_time() - thread_time()


class WsgiClient:
    handler_class = WSGIHandler

    def __init__(self, tag, middleware=None, session_engine="cache"):
        # A handler reads these settings once, so several handlers can coexist.
        settings.MIDDLEWARE = middleware or (OUR_MIDDLEWARE if tag.startswith("ours") else BASE_MIDDLEWARE)
        settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{session_engine}"
        self.tag, self.handler = tag, self.handler_class()
        self.cookie = self.referrer = ""
        self.empty_count = 0

    def time_visits(self, visits):
        """Return the seconds that each page view took."""
        durations = []
        for visit in visits:
            self.cookie = self.referrer = ""
            for path in visit:
                durations.append(self.time_view(path))
                self.referrer = f"http://localhost{path}"
        return durations

    def wait_for_index(self):
        wait_until(lambda: self.time_view("/page/0/") and loader.is_local())
        self.empty_count = 0

    def verify_responses(self):
        """An error would make a page look cheap."""
        if self.empty_count or "error" in errors.summaries or "lost" in errors.summaries:
            raise AssertionError(f"{self.empty_count} page views had no links. Errors: {errors.summaries}")

    def build_environ(self, path):
        return {"REQUEST_METHOD": "GET", "PATH_INFO": path, "wsgi.input": io.BytesIO()}

    def build_headers(self):
        return {
            "host": "localhost",
            "user-agent": AGENT,
            "cookie": self.cookie,
            "referer": self.referrer,
            "x-tag": self.tag,
        }

    def time_view(self, path):
        environ = self.build_environ(path) | {"REMOTE_ADDR": "203.0.113.7", "wsgi.url_scheme": "http"}
        for name, value in self.build_headers().items():
            environ["HTTP_" + name.upper().replace("-", "_")] = value
        headers, start_time = [], perf_counter()
        response = self.handler(environ, lambda status, pairs: headers.extend(pairs))
        body = b"".join(response)
        response.close()
        duration = perf_counter() - start_time
        self.handle_response(
            response.status_code, body, [value for name, value in headers if name == "Set-Cookie"]
        )
        return duration

    def handle_response(self, status, body, cookies):
        assert status == 200, body
        self.empty_count += b"<li>" not in body and b'"url"' not in body
        self.cookie = cookies[0].partition(";")[0] if cookies else self.cookie


class EndpointClient(WsgiClient):
    def build_environ(self, path):
        body = json.dumps({"path": path}).encode()
        return {
            "REQUEST_METHOD": "POST",
            "PATH_INFO": "/recommender/links/",
            "CONTENT_TYPE": "application/json",
            "CONTENT_LENGTH": len(body),
            "wsgi.input": io.BytesIO(body),
        }


class AsgiClient(WsgiClient):
    handler_class = ASGIHandler
    loop = asyncio.new_event_loop()

    def time_view(self, path):
        return self.loop.run_until_complete(self._time_view(path))

    async def _time_view(self, path):
        headers = [(name.encode(), value.encode()) for name, value in self.build_headers().items()]
        scope = {
            "type": "http",
            "method": "GET",
            "path": path,
            "headers": headers,
            "client": ("203.0.113.7", 1),
        }
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        start_time = perf_counter()
        await self.handler(scope, incoming.get, outgoing.put)
        duration = perf_counter() - start_time
        start = outgoing.get_nowait()
        cookies = [value.decode().strip() for name, value in start["headers"] if name == b"Set-Cookie"]
        self.handle_response(start["status"], outgoing.get_nowait()["body"], cookies)
        return duration
