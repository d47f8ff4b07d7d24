"""Asks the model server of an `inference` plugin for a forecast."""

import asyncio
import json
import math

import aiohttp

from rheostat.api.status import Problem, Waiting
from rheostat.api.units import format_duration
from rheostat.node.plugin import ForecastRequest

_ANSWER_LIMIT = 64 * 1024


async def ask(
    session: aiohttp.ClientSession, request: ForecastRequest, node: str, timeout: float
) -> float | Problem:
    """Posts a history to the model server, and returns its forecast or the problem that occurred.

    A problem never quotes the URL or the answer, because it is shown in status and those may be confidential.
    """
    body = {
        "name": request.name,
        "node": node,
        "horizonSeconds": request.horizon,
        "samples": [{"time": round(at, 3), "value": value} for at, value in request.history],
    }
    try:
        async with (
            asyncio.timeout(timeout),
            session.post(request.url, json=body, allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                return _failed(f"answered with status {reply.status}")
            data = b""
            async for chunk in reply.content.iter_chunked(_ANSWER_LIMIT):
                if len(data := data + chunk) > _ANSWER_LIMIT:
                    return _failed(f"answered with more than {_ANSWER_LIMIT >> 10} KiB")
    except TimeoutError:
        return _failed(f"did not answer within {format_duration(timeout)}")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return _failed(f"cannot be reached ({type(error).__name__})")
    return _read(data)


def _read(data: bytes) -> float | Problem:
    try:
        value = json.loads(data)["value"]
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    return _failed('did not answer with {"value": a finite number}')


def _failed(what: str) -> Problem:
    return Waiting("ModelServerFailed", f"the model server {what}")
