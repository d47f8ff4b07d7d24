"""Closed-loop HTTP clients: each sends a request, waits for the answer, and sends the next."""

import contextlib
import threading
from collections import Counter

import urllib3


@contextlib.contextmanager
def calling(address, callers, tokens=50, spread=0):
    """Runs the callers, and yields a live count of answers by status. Status 0 is a broken connection.

    Each caller asks for `spread` more tokens than the one before, so that their requests do not end together.
    """
    statuses, lock, done = Counter(), threading.Lock(), threading.Event()

    def keep_calling(pool, length):
        while not done.is_set():
            status = 0
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                body = {"model": "llama", "prompt": "Hello", "max_tokens": length}
                status = pool.request("POST", f"http://{address}/v1/completions", json=body).status
            with lock:
                statuses[status] += 1
            done.wait(0 if status == 200 else 0.2)

    with urllib3.PoolManager(maxsize=callers, retries=False, timeout=120) as pool:
        lengths = [tokens + spread * number for number in range(callers)]
        threads = [threading.Thread(target=keep_calling, args=(pool, each), daemon=True) for each in lengths]
        for thread in threads:
            thread.start()
        try:
            yield statuses
        finally:
            done.set()
            for thread in threads:
                thread.join()
