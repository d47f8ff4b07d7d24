"""Rheostat, a policy engine for Kubernetes.

The public Python interface is `rheostat.cel`, `rheostat.plugins` and `rheostat.providers`. All else may
change in any release.
"""

MOST_SHARDS = 32
"""This limit is here so that the commands can check it without importing the operator."""
