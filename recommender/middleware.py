from collections.abc import Callable
from inspect import iscoroutinefunction, markcoroutinefunction
from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponseBase

from recommender.capture.buffer import flush_on_sigterm
from recommender.capture.request_filters import is_bot
from recommender.capture.visitor import Visitor, current_visitor
from recommender.catalogue.probe_protocol import answer_probe
from recommender.conf import get_config
from recommender.serving.loader import loader
from recommender.serving.processing import may_block, process_response
from recommender.serving.responses import ResponseEditor


class RecommenderMiddleware:
    """Records page views and personalizes lists. It goes first in MIDDLEWARE, outside every cache."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self.is_async = iscoroutinefunction(get_response)
        if self.is_async:
            markcoroutinefunction(self)
        # A deployed server runs no system checks, so invalid settings raise here.
        get_config()
        # Compile the bot patterns and open the index before the first request.
        is_bot("Mozilla/5.0 (unknown)")
        loader.preload()

    def __call__(self, request: HttpRequest) -> Any:
        if self.is_async:
            return self._call_async(request)
        if probe_response := answer_probe(request):
            return probe_response
        visitor = Visitor(request)
        with current_visitor.set(visitor):
            response = self.get_response(request)
            process_response(visitor, ResponseEditor(response))
        return response

    async def _call_async(self, request: HttpRequest) -> HttpResponseBase:
        flush_on_sigterm()
        if probe_response := answer_probe(request):
            return probe_response
        visitor = Visitor(request)
        with current_visitor.set(visitor):
            response: HttpResponseBase = await self.get_response(request)
            editor = ResponseEditor(response)
            if may_block(visitor, editor):
                await sync_to_async(process_response)(visitor, editor)
            else:
                process_response(visitor, editor)
        return response
