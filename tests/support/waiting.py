"""Helpers that poll a condition, so that no test has to sleep for a fixed time."""

import asyncio
import contextlib
import inspect
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from rheostat.sandbox.client import ApiError

TIMEOUT = float(os.environ.get("RHEOSTAT_TEST_TIMEOUT", "60"))

# These errors mean that a check should be tried again: an assert failed, an object or a field is missing,
# or a server is not listening yet.
NOT_YET = (AssertionError, LookupError, ApiError, OSError, urllib3.exceptions.HTTPError)


class _Attempts:
    """The deadline and the growing pause of one `eventually`."""

    def __init__(self, check, what, timeout):
        self._check = check
        self._what = what
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._pause = 0.03

    def failed(self, outcome):
        """Returns how long to pause before the next attempt, or fails the test if the time is up."""
        __tracebackhide__ = True
        if time.monotonic() > self._deadline:
            raise AssertionError(
                f"after {self._timeout:g}s, still waiting for {self._what or _source(self._check)}\n"
                f"the last attempt gave: {outcome!r}"
            ) from (outcome if isinstance(outcome, Exception) else None)
        self._pause = min(self._pause * 1.5, 0.3)
        return self._pause


def eventually(check, what="", *, timeout=TIMEOUT):
    """Calls `check` until it passes, and returns its result.

    A check passes only by returning a true value. One that uses assert statements ends with `return True`.
    """
    __tracebackhide__ = True
    attempts = _Attempts(check, what, timeout)
    while True:
        try:
            outcome = check()
            if outcome:
                return outcome
        except NOT_YET as error:
            outcome = error
        time.sleep(attempts.failed(outcome))


async def eventually_async(check, what="", *, timeout=TIMEOUT):
    """Works like `eventually`, but lets the event loop run. The check may return an awaitable."""
    __tracebackhide__ = True
    attempts = _Attempts(check, what, timeout)
    while True:
        try:
            outcome = check()
            if inspect.isawaitable(outcome):
                outcome = await outcome
            if outcome:
                return outcome
        except NOT_YET as error:
            outcome = error
        await asyncio.sleep(attempts.failed(outcome))


def consistently(check, seconds, what=""):
    """Fails unless `check` keeps returning a true value for `seconds`.

    Use it to show that nothing happens. First wait for a sign that the code under test has seen the change,
    such as a status, an Event or a metric. Otherwise the check also passes when that code is merely slow.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        is_last = time.monotonic() >= deadline
        outcome = check()
        if not outcome:
            raise AssertionError(f"{what or _source(check)} did not last; it gave: {outcome!r}")
        if is_last:
            return
        time.sleep(0.2)


@contextlib.contextmanager
def repeating(check, every=0.05):
    """Calls `check` on a thread during the block. If it raises, the error is raised again after the block."""
    done = threading.Event()

    def repeat():
        while not done.wait(every):
            check()

    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    checking.result()


def _source(check):
    """Returns the check's source text, which is used only in the failure message."""
    try:
        return inspect.getsource(check).strip()
    except (OSError, TypeError):
        return repr(check)
