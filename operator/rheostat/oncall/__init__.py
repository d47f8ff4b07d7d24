"""Holds the commands for whoever is on call: `pin`, `wake`, `unpin`, `history`, `status` and `savings`.

They talk only to the API server, with the user's own credentials. So RBAC alone authorises them, and they
work while no operator runs.
"""


class CommandFailed(Exception):
    """Says why a command cannot do what was asked, and what to check."""
