"""Finds out which of its configured namespaces a role is allowed to watch.

Deleting a namespace also deletes Rheostat's Role there. A process that waited for such a namespace would
never become Ready, and the policies of all other namespaces would stop.
"""

import asyncio
import logging
import random
from collections.abc import Sequence

from rheostat.api.base import API_VERSION
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import Collection

log = logging.getLogger(__name__)

_PROBED = Collection(API_VERSION, "scalingwindows")
_FORBIDDEN = 403
_CHECKS_BEFORE_GIVING_UP = 8


async def watchable(client: Client, home: str, watched: Sequence[str]) -> list[str]:
    """Returns `home` and the watched namespaces that are not forbidden. An empty list means all."""
    if not watched:
        return []
    refused = await _refused(client, home, watched) or set()
    for namespace in sorted(refused):
        log.warning("leaving out namespace %s: it is gone, or Rheostat's Role there is", namespace)
    return sorted({home, *watched} - refused)


async def until_changed(
    client: Client, home: str, watched: Sequence[str], watching: Sequence[str], every: float
) -> None:
    """Returns when a skipped namespace has become accessible, or a watched one stays forbidden."""
    left_out, failed_checks = set(watched) - set(watching), 0
    while failed_checks < _CHECKS_BEFORE_GIVING_UP:
        await asyncio.sleep(every * random.uniform(0.5, 1.5))
        refused = await _refused(client, home, watched)
        if refused is not None and left_out - refused:
            return
        failed_checks = failed_checks + 1 if refused and refused - left_out else 0


async def _refused(client: Client, home: str, watched: Sequence[str]) -> set[str] | None:
    """Returns the forbidden namespaces, or None if a request failed for any other reason."""
    refused = set()
    for namespace in dict.fromkeys((home, *watched)):
        try:
            await client.get(_PROBED.path(namespace), {"limit": "1"})
        except ApiError as error:
            if error.status == _FORBIDDEN and namespace != home:
                refused.add(namespace)
            elif not error.not_found:  # The CRDs may come later.
                return None
    return refused
