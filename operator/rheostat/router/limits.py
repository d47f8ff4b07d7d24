"""Defines the router's fixed limits, and the answers that it gives by itself."""

import json
from dataclasses import dataclass

from rheostat.dispatch.ejection import REST

NO_MEMORY = "the router has no memory left for this policy's requests; too many large ones are in progress"


@dataclass(frozen=True, slots=True)
class RouterLimits:
    """Holds the limits that do not follow from the router's capacity. docs/limits.md lists them for users."""

    body_bytes: int = 16 * 2**20
    """This is the largest body that a rule may read, or that is kept for a retry."""
    parsed_bytes: int = 128 * 2**20
    """This bounds the memory that one body takes once it is parsed."""
    held_connections: int = 4096
    """This bounds one policy's TCP connections that wait for a Ready pod."""
    head_seconds: float = 20.0
    """A request's head must arrive within this time of its first byte, or of a new connection."""
    body_seconds: float = 60.0
    """A body that a rule reads must arrive within this time."""
    idle_seconds: float = 3630.0
    """This is longer than any gateway's idle timeout, so that it is the gateway that closes a connection."""
    silence_seconds: float = 0.5
    """A caller that stays silent for this long is taken to be waiting for the server to speak first."""
    rest_seconds: float = REST
    """A pod that refuses a connection gets no requests for this long."""


DEFAULT_LIMITS = RouterLimits()


class LocalReply(Exception):
    """Carries an answer that the router gives in place of a pod."""

    def __init__(self, status: int, content_type: str, body: bytes) -> None:
        super().__init__(status)
        self.status = status
        self.body = body
        self.headers = {"content-type": content_type, "x-content-type-options": "nosniff"}


class Refused(LocalReply):
    """Carries an error of the router's own, in the JSON format that model servers use."""

    def __init__(self, status: int, message: str) -> None:
        error = {"error": {"message": message, "type": "rheostat", "code": status}}
        super().__init__(status, "application/json", json.dumps(error).encode())
        self.args = (message,)
        if status in (429, 503):
            self.headers["retry-after"] = "1"
