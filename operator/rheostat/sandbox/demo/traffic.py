"""Simulates users of the model. Each user sends a request, waits for the answer, and sends the next."""

import threading
from collections import Counter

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
        headers = {"x-session": session} if session else None
        url, body = f"http://{self.proxy}/v1/completions", _REQUEST | {"max_tokens": tokens}
        try:
            answer = self._pool.request("POST", url, json=body, headers=headers)
            pod = answer.headers["X-Sandbox-Pod"] if answer.status == 200 else None
        except urllib3.exceptions.HTTPError:
            pod = None
        with self._lock:
            self._answers.update([pod] if pod else [])
            self.failed += pod is None
        return pod

    def _run_user(self, leaving: threading.Event) -> None:
        while not leaving.is_set():
            if not self.ask():
                leaving.wait(0.2)
