"""Serves a simulated pod's HTTP API, which has vLLM's metrics and OpenAI-style completions of filler text."""

import asyncio
import contextlib
import json
import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any, Self

from aiohttp import web
from prometheus_client import generate_latest

from rheostat.sandbox.node import PORT
from rheostat.sandbox.node.engine import Engine, PodSettings

MAX_TOKENS = 1_000_000
BODY_LIMIT = 32 * 2**20


_WORDS = (" more", " load", " means", " more", " replicas", ".")


@dataclass(frozen=True)
class Completion:
    """Holds one completion or chat request, and builds its response in OpenAI's format."""

    chat: bool
    model: str
    prompt: str
    max_tokens: int
    stream: bool
    streams_usage: bool
    cached_tokens: int = 0
    name: str = field(default_factory=lambda: secrets.token_hex(12))

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt) // 4 + 1

    @classmethod
    def read(cls, data: bytes, *, chat: bool, default_model: str) -> Self:
        """Parses a request body, or raises ValueError. Four characters of the prompt count as one token."""
        try:
            body = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the body is not JSON: {error}") from None
        key = "messages" if chat else "prompt"
        if not isinstance(body, dict) or not isinstance(body.get(key), list if chat else str | list):
            raise ValueError(f'the body must be a JSON object with "{key}"')
        limits = (body.get("max_completion_tokens"), body.get("max_tokens"), 16)
        max_tokens = next(limit for limit in limits if limit is not None)
        if type(max_tokens) is not int or not 1 <= max_tokens <= MAX_TOKENS:
            raise ValueError(f"max_tokens must be a whole number from 1 to {MAX_TOKENS}")
        options = body.get("stream_options")
        return cls(
            chat=chat,
            model=str(body.get("model") or default_model),
            prompt=str(body[key]),
            max_tokens=max_tokens,
            stream=bool(body.get("stream")),
            streams_usage=isinstance(options, dict) and bool(options.get("include_usage")),
        )

    def whole(self) -> dict[str, Any]:
        """Returns the body of a response that is not streamed."""
        text = "".join(map(_token, range(self.max_tokens)))
        content = {"message": {"role": "assistant", "content": text}} if self.chat else {"text": text}
        return {**self._envelope(_choice(content, last=True)), "usage": self._usage()}

    def event(self, index: int) -> bytes:
        """Returns the server-sent event that carries one token."""
        role = {} if index else {"role": "assistant"}
        content = {"delta": {**role, "content": _token(index)}} if self.chat else {"text": _token(index)}
        return _event(self._envelope(_choice(content, last=index + 1 == self.max_tokens)))

    def last_events(self) -> bytes:
        usage = _event({**self._envelope(), "usage": self._usage()}) if self.streams_usage else b""
        return usage + b"data: [DONE]\n\n"

    def _envelope(self, *choices: dict[str, Any]) -> dict[str, Any]:
        chat_object = "chat.completion.chunk" if self.stream else "chat.completion"
        return {
            "id": f"{'chatcmpl' if self.chat else 'cmpl'}-{self.name}",
            "object": chat_object if self.chat else "text_completion",
            "created": int(time.time()),
            "model": self.model,
            "choices": choices,
        }

    def _usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.max_tokens,
            "total_tokens": self.prompt_tokens + self.max_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        }


def _token(index: int) -> str:
    return _WORDS[index % len(_WORDS)]


def _choice(content: dict[str, Any], *, last: bool) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": "length" if last else None}


def _event(payload: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(payload)}\n\n".encode()


class ModelServer:
    """Answers the HTTP requests of one pod as vLLM would, at the speed that the pod's settings give."""

    def __init__(self, pod: str, settings: PodSettings) -> None:
        self._engine = Engine(settings)
        self._headers = {"X-Sandbox-Pod": pod}
        self._reconfigured = asyncio.Event()
        self._answering = 0
        self._idle = asyncio.Event()
        self._draining = False
        app = web.Application(client_max_size=BODY_LIMIT)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", self._models)
        for path in ("/v1/completions", "/v1/chat/completions"):
            app.router.add_post(path, self._complete)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)

    async def listen(self, address: str, port: int = PORT) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, address, port, backlog=1024).start()

    def configure(self, settings: PodSettings) -> None:
        if settings != self._engine.settings:
            self._engine.configure(settings)
            self._reconfigured.set()
            self._reconfigured = asyncio.Event()

    async def drain(self) -> None:
        """Stops accepting connections, and waits for the requests in flight to finish."""
        self._draining = True
        for site in self._runner.sites:
            await site.stop()
        while self._answering:
            self._idle.clear()
            await self._idle.wait()

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(headers=self._headers)

    async def _models(self, _: web.Request) -> web.Response:
        settings = self._engine.settings
        models = [
            {"id": name, "object": "model", "created": int(time.time()), "owned_by": "vllm"}
            for name in (settings.model, *settings.adapters)
        ]
        return web.json_response({"object": "list", "data": models}, headers=self._headers)

    async def _metrics(self, _: web.Request) -> web.Response:
        asked = time.monotonic()
        while (left := asked + self._engine.settings.metrics_delay - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._reconfigured.wait(), left)
        fixed = self._engine.settings.metrics
        page = generate_latest(self._engine) if fixed is None else fixed.encode()
        headers = {**self._headers, "Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=page, headers=headers)

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        self._answering += 1
        try:
            response = await self._answer(request)
        finally:
            self._answering -= 1
            self._idle.set()
        if self._draining:
            response.force_close()
        return response

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        engine, chat = self._engine, "/chat/" in request.path
        if (failure := engine.settings.fail) is not None:
            if failure == "close" and request.transport is not None:
                request.transport.close()
            return web.Response(status=int(failure) if failure.isdecimal() else 500, headers=self._headers)
        try:
            completion = Completion.read(await request.read(), chat=chat, default_model=engine.settings.model)
        except ValueError as error:
            problem = {"message": str(error), "type": "BadRequestError", "param": None, "code": 400}
            return web.json_response({"error": problem}, status=400, headers=self._headers)
        arrived = time.monotonic()
        async with engine.slot(completion.prompt_tokens + completion.max_tokens):
            if completion.stream:
                return await self._stream(request, completion, arrived)
            completion = await self._prefill(completion, arrived)
            await self._generate(completion.max_tokens)
            engine.finished += 1
        return web.json_response(completion.whole(), headers=self._headers)

    async def _stream(
        self, request: web.Request, completion: Completion, arrived: float
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={**self._headers, "Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)  # vLLM too sends its headers before it reads the prompt.
            completion = await self._prefill(completion, arrived)
            for index in range(completion.max_tokens):
                await self._generate(1)
                await response.write(completion.event(index))
            self._engine.finished += 1
            await response.write_eof(completion.last_events())
        return response

    async def _prefill(self, asked: Completion, arrived: float) -> Completion:
        cached = await self._engine.prefill(asked.model, asked.prompt, asked.prompt_tokens, arrived)
        return replace(asked, cached_tokens=cached)

    async def _generate(self, tokens: int) -> None:
        await asyncio.sleep(tokens * self._engine.settings.token_time)
        self._engine.generated_tokens += tokens
