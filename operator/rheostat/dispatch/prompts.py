"""Finds the prompt in the body of a request to a model server.

It understands OpenAI's completions, chat, Responses and embeddings, and Anthropic's messages. It has no
tokenizer and no chat template. It lists the prompt's parts in the order in which a template would render
them, as text in which four characters stand for one token. Two requests that begin with the same parts very
probably begin with the same tokens.
"""

import json
from array import array
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from rheostat.api.base import Json

CHARACTERS_PER_TOKEN = 4
ATTACHMENT_TOKENS = 512
"""An image, a sound or a file counts as this many tokens. Its size in the body says little about that."""
MOST_ATTACHMENTS = 256
"""Further attachments count as a few tokens, so that a small body cannot stand for a huge text."""

_CACHE_KEYS = ("model", "lora", "lora_path", "cache_salt", "extra_key")
"""Servers keep separate caches for these fields' values. To vLLM, an adapter is a `model`."""
_CALLS = ("tool_calls", "function_call", "arguments")
"""These fields of a message hold the model's call of a tool."""


class Prompt:
    """Holds the prompt of one JSON body. Each form of it is worked out only when it is first needed."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._attachments = 0

    @property
    def text(self) -> str:
        """Returns the value of `request.prompt`: the text of the messages, with one line for each."""
        return "\n".join([_text(message.get("content")) for message in self._messages])

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Returns each part that the model reads, as its role and its text."""
        document = self._document
        parts = [("tools", _json(document[key])) for key in ("tools", "functions") if document.get(key)]
        if system := document.get("system"):
            parts += [("system", text) for text in self._render(system)]
        for message in self._messages:
            role, content = message.get("role"), message.get("content")
            role = role[:16] if isinstance(role, str) else ""
            if isinstance(content, str):
                parts.append((role, content))
            else:
                parts += [(role, text) for text in self._render(content)]
            if len(message) > 2 or content is None:
                parts += [(role, _json(message[key])) for key in _CALLS if message.get(key)]
                parts += [("tool", text) for text in self._render(message.get("output"))]
        return parts

    @cached_property
    def tokens(self) -> float:
        return sum([len(text) for _, text in self.parts]) / CHARACTERS_PER_TOKEN

    @property
    def cache_key(self) -> str:
        """Returns a text that differs between requests that cannot share a server's cache."""
        return _json([self._document.get(key) for key in _CACHE_KEYS])

    @cached_property
    def _messages(self) -> list[Json]:
        """Returns the request as a chat. A plain prompt or input becomes one message."""
        document = self._document
        messages = document.get("messages")
        if isinstance(messages, list):
            return [message for message in messages if isinstance(message, dict)]
        if isinstance(prompt := document.get("prompt"), str | list) or (prompt and "input" not in document):
            return [{"content": prompt}]
        instructions, given = document.get("instructions"), document.get("input")
        first = [{"role": "system", "content": instructions}] if instructions else []
        if isinstance(given, list) and given and isinstance(given[0], dict):
            return first + [item for item in given if isinstance(item, dict)]
        return first if given is None else [*first, {"role": "user", "content": given}]

    def _render(self, content: Any) -> list[str]:
        """Returns the texts that stand for a message's content, or for a batch of prompts."""
        if (ids := _token_ids(content)) is not None:
            return [ids]
        texts = []
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict):
                texts.append(text if isinstance(text := part.get("text"), str) else self._other_part(part))
            elif text := part if isinstance(part, str) else _token_ids(part):
                texts.append(text)
        return texts

    def _other_part(self, part: Json) -> str:
        kind = part.get("type")
        if kind in ("tool_use", "tool_result", "thinking", "refusal"):
            return _json(part)
        digest = xxh3_64_hexdigest(_json(part).encode(errors="surrogatepass"))
        self._attachments += 1
        if self._attachments > MOST_ATTACHMENTS:
            return digest
        return digest.ljust(ATTACHMENT_TOKENS * CHARACTERS_PER_TOKEN)


NO_PROMPT = Prompt({})


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "\n".join([text for text in texts if isinstance(text, str)])


def _token_ids(value: Any) -> str | None:
    """Returns four characters for each number of a list of numbers, or None for any other value."""
    if not isinstance(value, list):
        return None
    try:
        return array("f", value).tobytes().decode("latin-1")
    except TypeError:
        return None


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:  # The parser accepts a little more nesting than this does.
        return ""
