"""Checks the promises of the provider interface."""

import subprocess
import sys

from rheostat.providers.auth import Auth, SecretKey, secret_keys
from rheostat.providers.interface import Provider


def test_reading_a_policy_imports_no_slow_library():
    slow = "{'aiohttp', 'kopf', 'kubernetes', 'prometheus_client'}"
    script = f"import sys, rheostat.kinds; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_secret_is_found_anywhere_in_a_providers_settings():
    class Queue(Provider):
        url_from: SecretKey
        auth: Auth

        async def run(self, context): ...

    headers = [{"name": "X-Key", "valueFrom": {"name": "b", "key": "api"}}]
    queue = Queue(
        urlFrom={"name": "a", "key": "url"}, auth={"headers": headers, "clientCertificate": {"name": "c"}}
    )
    found = [(secret.name, secret.key) for secret in secret_keys(queue)]
    assert found == [("a", "url"), ("b", "api"), ("c", "tls.crt"), ("c", "tls.key")]
