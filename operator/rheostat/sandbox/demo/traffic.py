"""Simulates users of the model. Each user sends a request, waits for the answer, and sends the next."""

import threading
import time
from collections import Counter
from collections.abc import Mapping

import urllib3

_REQUEST = {"model": "llama", "prompt": "Why is a queue a good signal to scale on?"}


class Traffic:
    """Sends the users' requests through the router, and counts the answers and the failures."""

    def __init__(self) -> None:
        self.proxy = ""
        self._answers: Counter[str] = Counter()
        self.failed = 0
        self._pool = urllib3.PoolManager(maxsize=32, retries=False, timeout=120)
        self._lock = threading.Lock()
        self._users: list[threading.Event] = []

    @property
    def users(self) -> int:
        return len(self._users)

    @property
    def answered(self) -> int:
        return self.answers_by_pod().total()

    def answers_by_pod(self) -> Counter[str]:
        """Returns how many requests each pod has answered so far."""
        with self._lock:
            return self._answers.copy()

    def set_users(self, count: int) -> None:
        while self.users > count:
            self._users.pop().set()
        while self.users < count:
            self._users.append(threading.Event())
            threading.Thread(target=self._run_user, args=(self._users[-1],), daemon=True).start()

    def ask(self, session: str = "", tokens: int = 25) -> str | None:
        """Sends one request, and returns the name of the pod that answered, or None if the request failed."""
        answer = self._post(_REQUEST | {"max_tokens": tokens}, {"x-session": session} if session else None)
        return None if answer is None else answer.headers["X-Sandbox-Pod"]

    def first_token(self, prompt: str) -> tuple[float, int]:
        """Asks for one token. Returns the seconds that took, and the prompt's tokens that were cached."""
        began, answer = time.monotonic(), self._post(_REQUEST | {"prompt": prompt, "max_tokens": 1})
        cached = 0 if answer is None else answer.json()["usage"]["prompt_tokens_details"]["cached_tokens"]
        return time.monotonic() - began, cached

    def _post(
        self, body: Mapping[str, object], headers: Mapping[str, str] | None = None
    ) -> urllib3.BaseHTTPResponse | None:
        try:
            answer = self._pool.request(
                "POST", f"http://{self.proxy}/v1/completions", json=body, headers=headers
            )
        except urllib3.exceptions.HTTPError:
            answer = None
        with self._lock:
            if answer is None or answer.status != 200:
                self.failed += 1
                return None
            self._answers[answer.headers["X-Sandbox-Pod"]] += 1
        return answer

    def _run_user(self, leaving: threading.Event) -> None:
        while not leaving.is_set():
            if not self.ask():
                leaving.wait(0.2)
