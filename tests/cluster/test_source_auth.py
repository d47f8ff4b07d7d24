"""Tests `auth` with real Secrets, against loopback servers."""

import base64
import ssl
import time

from rheostat.sandbox.workspace import create_identity
from tests.support.exporter import Exporter, response
from tests.support.measuring import measuring
from tests.support.sources import source
from tests.support.waiting import eventually_async


def secret(name, usable=True, **data):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"rheostat.dev/use": str(usable).lower()}},
        "data": {
            key.replace("_", "."): base64.b64encode(text.encode()).decode() for key, text in data.items()
        },
    }


def key(name, key):
    return {"name": name, "key": key}


def reading(url, **auth):
    return source(http={"url": url, "auth": auth}, interval="100ms", metrics="[{name: n, value: body}]")


def demanding(header):
    return lambda request: "1" if f"\r\n{header}\r\n" in request else response("hunter2 is wrong", 401)


async def test_a_token_is_used_only_while_labelled_and_is_followed_as_it_rotates(new_namespace):
    namespace, elsewhere = new_namespace(), new_namespace()
    elsewhere.apply(secret("token", token="hunter2"))
    async with (
        measuring(namespace) as harness,
        Exporter(demanding("Authorization: Bearer hunter2")) as server,
    ):
        harness.apply(reading(server.url, bearerToken=key("token", "token")))
        feed = harness.subscribe()
        await harness.until_reason("SecretNotFound")
        namespace.apply(secret("token", token="hunter2\n"))
        assert not server.requests
        await harness.until_values(feed, n=1)

        server.answer = demanding("Authorization: Bearer rotated")
        namespace.apply(secret("token", token="rotated"))
        rotated = time.monotonic()
        await eventually_async(lambda: "rotated" in server.requests[-1])
        await eventually_async(lambda: feed.take(time.monotonic())["n"].taken_at > rotated)

        namespace.apply(secret("token", usable=False, token="withdrawn"))
        server.answer = demanding("Authorization: Bearer withdrawn")
        await harness.until_reason("SecretNotFound", saying="rheostat.dev/use")
        assert not any("withdrawn" in request for request in server.requests)


async def test_sends_basic_auth_and_headers(namespace):
    namespace.apply(secret("login", user="me\n", password="pä ss", api="k"))
    auth = {
        "basic": {"username": key("login", "user"), "password": key("login", "password")},
        "headers": [{"name": "X-Tenant", "value": "a"}, {"name": "X-Key", "valueFrom": key("login", "api")}],
    }
    async with measuring(namespace) as harness, Exporter("1") as server:
        harness.apply(reading(server.url, **auth))
        await harness.until_values(harness.subscribe(), n=1)
    basic = base64.b64encode("me:pä ss".encode()).decode()
    assert {f"Authorization: Basic {basic}", "X-Tenant: a", "X-Key: k"} <= set(
        server.requests[0].split("\r\n")
    )


async def test_a_secret_that_cannot_serve_is_named_but_not_quoted(namespace):
    namespace.apply(secret("bad", lines="hunter2\r\nX-More: 1", tls_crt="hunter2", tls_key="hunter2"))
    async with measuring(namespace) as harness, Exporter("1") as server:
        for auth, saying in (
            ({"bearerToken": key("bad", "gone")}, "has no key gone"),
            ({"bearerToken": key("bad", "lines")}, "one line"),
            ({"ca": key("bad", "lines")}, "no PEM certificate"),
            ({"clientCertificate": {"name": "bad"}}, "not a certificate"),
        ):
            harness.apply(reading(server.url.replace("http", "https"), **auth))
            assert "hunter2" not in (await harness.until_reason("SecretInvalid", saying=saying)).message
    assert not server.connections


async def test_tls_checks_the_server_and_presents_a_certificate(namespace, tmp_path):
    serving, client = (create_identity(tmp_path / name, name) for name in ("serving", "client"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(serving.certificate, serving.key)
    tls.load_verify_locations(client.authority)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"ca": serving.authority, "tls_crt": client.certificate, "tls_key": client.key}
    namespace.apply(secret("tls", **{name: path.read_text() for name, path in files.items()}))
    both = {"ca": key("tls", "ca"), "clientCertificate": {"name": "tls"}}
    async with measuring(namespace) as harness, Exporter("1", tls=tls) as server:
        for auth, saying in (
            ({}, "not trusted"),
            ({"ca": key("tls", "ca")}, "TLS"),
            (both | {"serverName": "other.invalid"}, "mismatch"),
        ):
            harness.apply(reading(server.url, **auth))
            await harness.until_reason("FetchFailed", saying=saying)
        assert not server.requests
        harness.apply(reading(server.url, **both))
        await harness.until_values(harness.subscribe(), n=1)


async def test_neither_a_secret_nor_a_body_reaches_status_events_or_logs(namespace):
    namespace.apply(secret("token", token="hunter2"))
    async with Exporter(demanding("Never: sent")) as server:
        namespace.apply(reading(server.url, bearerToken=key("token", "token")))
        await eventually_async(lambda: namespace.events("web", "FetchFailed"))
        server.answer = '"hunter2"'
        await eventually_async(lambda: namespace.events("web", "MetricUnknown"))
    assert "Bearer hunter2" in server.requests[0]
    assert (
        "hunter2" not in f"{namespace.get('MetricSource', 'web')}{namespace.events('web')}{namespace.log()}"
    )
