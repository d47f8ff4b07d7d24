"""Tests `auth.oauth2`, `auth.aws` and the lending of Rheostat's own identity, against loopback servers."""

import logging
from urllib.parse import parse_qsl

import pytest
from yarl import URL

from rheostat.api.base import Invalid
from rheostat.providers import aws, secret_loader
from rheostat.providers.address_filter import AddressFilter
from rheostat.providers.cloud_identity import AwsKeys
from rheostat.sandbox.components import HOST
from tests.support.clouds import REGION, Endpoint, Issuer, OwnIdentity, signed_by, skipping_clock
from tests.support.measuring import measuring
from tests.support.queues import PASSWORD, WRONG_PASSWORD, key, secret
from tests.support.sources import policy, polling
from tests.support.waiting import eventually_async

QUERY = 'sum by (job) (rate(up{path=~"/a+b&c=%20;é*"}[1m])) + 1'
KEYS = {"accessKeyId": key("id"), "secretAccessKey": key("password"), "region": REGION}
LENT = {"region": REGION}
ROLE = {"roleArn": "arn:aws:iam::123456789012:role/reader"}
OTHER_HOST = "127.0.0.2"
ONLY_HOST = AddressFilter(allow=[HOST])


@pytest.fixture(autouse=True)
def quick_rotation(monkeypatch):
    monkeypatch.setattr(secret_loader, "_RELOAD_EVERY", 0.3)


def prometheus(accepts=lambda request: True, refusal=401, **options):
    def answer(request):
        if not accepts(request):
            return refusal, str(request.headers)
        return 200, {"status": "success", "data": {"resultType": "scalar", "result": [0, "4"]}}

    return Endpoint(answer, **options)


def querying(url, timeout="5s", **credentials):
    settings = {"url": url, "auth": credentials}
    return polling("prometheus", settings, timeout, n={"query": QUERY}, other={"query": "up"})


def client_of(login, **more):
    return {"tokenUrl": f"{login.url}/token", "clientId": "app", "clientSecret": key("password"), **more}


def token_of(request):
    return request.headers["Authorization"].removeprefix("Bearer ")


async def until_last(server, check):
    """Waits for a request that the server has not yet received, and that passes the check."""
    seen = len(server.requests)
    await eventually_async(lambda: len(server.requests) > seen + 2 and check(server.requests[-1]))


@pytest.mark.parametrize("scheme", ["", "http://"])
async def test_tls_settings_keep_a_token_from_a_plain_url_in_a_secret(namespace, scheme):
    async with prometheus() as server, measuring(namespace) as harness:
        namespace.apply(secret(password=PASSWORD, url=server.url.replace("http://", scheme)))
        credentials = {"bearerToken": key("password"), "serverName": "localhost"}
        harness.apply(polling("prometheus", {"urlFrom": key("url"), "auth": credentials}, n={"query": "up"}))
        await harness.until_reason("FetchFailed", saying="need https")
        assert not server.requests


@pytest.mark.parametrize("in_body", [False, True], ids=["secret in the header", "secret in the body"])
async def test_queries_share_a_token_until_the_server_refuses_it(namespace, in_body):
    namespace.apply(secret(password=f"{PASSWORD}\n"))
    issuer, revoked = Issuer({"app": PASSWORD}, in_body=in_body), []
    async with (
        Endpoint(issuer) as login,
        prometheus(lambda request: token_of(request) not in revoked) as server,
        measuring(namespace) as harness,
    ):
        client = client_of(login, scopes=["read", "a+b"], parameters={"audience": "metrics"})
        harness.apply(querying(server.url, oauth2=client))
        await harness.until_values(harness.subscribe(), n=4, other=4)
        await until_last(server, lambda request: token_of(request) == "app-token-0")
        revoked.append("app-token-0")
        await until_last(server, lambda request: token_of(request) == "app-token-1")
        assert harness.source().targets.failed_fetches == 0
    assert len(login.requests) == 2 + in_body
    expected = {"grant_type": "client_credentials", "scope": "read a+b", "audience": "metrics"}
    assert expected.items() <= login.requests[-1].form.items()


async def test_a_token_is_renewed_early_and_outlasts_an_outage_of_the_issuer_until_it_expires(namespace):
    namespace.apply(secret(password=PASSWORD))
    issuer, (clock, skip) = Issuer({"app": PASSWORD}), skipping_clock()
    async with (
        Endpoint(issuer) as login,
        prometheus() as server,
        measuring(namespace, clock=clock) as harness,
    ):
        harness.apply(querying(server.url, oauth2=client_of(login)))
        await harness.until_values(feed := harness.subscribe(), n=4)
        skip(760)
        await until_last(server, lambda request: token_of(request) == "app-token-1")
        login.answer = lambda _: (503, "")
        skip(760)
        await eventually_async(lambda: len(login.requests) == 3)
        await until_last(server, lambda request: token_of(request) == "app-token-1")
        assert (harness.source().targets.failed_fetches, len(login.requests)) == (0, 3)
        skip(240)
        await harness.until_reason("FetchFailed", saying="tokenUrl: the server answered HTTP 503")
        await harness.until_values(feed, n=None)
        login.answer = issuer
        await harness.until_values(feed, n=4)


async def test_a_refused_client_is_named_and_a_rotation_replaces_even_a_valid_token(namespace, caplog):
    caplog.set_level(logging.DEBUG)
    namespace.apply(secret(id="old", password=WRONG_PASSWORD))
    issuer = Issuer({"old": PASSWORD, "new": "hunter4"})
    async with Endpoint(issuer) as login, prometheus() as server, measuring(namespace) as harness:
        client = {"tokenUrl": login.url, "clientIdFrom": key("id"), "clientSecret": key("password")}
        harness.apply(querying(server.url, oauth2=client))
        outcome = await harness.until_reason("FetchFailed", saying="refuses the client's ID or secret")
        assert server.requests == []
        namespace.apply(secret(id="old", password=PASSWORD))
        await harness.until_values(harness.subscribe(), n=4)
        namespace.apply(secret(id="new", password="hunter4"))
        await until_last(server, lambda request: token_of(request) == "new-token-1")
    assert not any(word in outcome.message + caplog.text for word in ("hunter", "-token-"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "does not answer in time"),
        ((400, {"error": "invalid_scope", "error_description": "hunter2"}), "refuses the scopes"),
        ((200, {"access_token": "hunter2\r\nHost: other"}), "no access_token"),
        ((200, ["hunter2"]), "no access_token"),
        ((200, "hunter2" * 10_000), "larger than the limit"),
    ],
    ids=["hangs", "scope", "two lines", "a list", "endless"],
)
async def test_a_bad_answer_of_the_issuer_is_named_and_not_quoted(namespace, answer, cause):
    namespace.apply(secret(password=PASSWORD))
    async with Endpoint(lambda _: answer) as login, prometheus() as server, measuring(namespace) as harness:
        harness.apply(querying(server.url, "5s" if answer else "1s", oauth2=client_of(login)))
        message = (await harness.until_reason("FetchFailed", saying=cause)).message
    assert "auth.oauth2.tokenUrl" in message
    assert "hunter2" not in message
    assert server.requests == []


@pytest.mark.parametrize("lifetime", [None, "soon", -1, 10**400], ids=["null", "text", "negative", "huge"])
async def test_a_token_with_a_strange_lifetime_is_still_kept(namespace, lifetime):
    namespace.apply(secret(password=PASSWORD))
    answer = 200, {"access_token": "token", "expires_in": lifetime}
    async with Endpoint(lambda _: answer) as login, prometheus() as server, measuring(namespace) as harness:
        harness.apply(querying(server.url, oauth2=client_of(login)))
        await until_last(server, lambda request: token_of(request) == "token")
    assert len(login.requests) == 1


async def test_the_token_endpoint_and_sts_pass_the_address_filter(namespace):
    namespace.apply(secret(id="AKIA", password=PASSWORD))
    async with prometheus() as server, Endpoint(Issuer({}), host=OTHER_HOST) as login:
        for credentials in ({"oauth2": client_of(login)}, {"aws": KEYS | ROLE}):
            identity = OwnIdentity(login.url)
            async with measuring(namespace, address_filter=ONLY_HOST, cloud_identity=identity) as harness:
                harness.apply(querying(server.url, **credentials))
                await harness.until_reason("FetchFailed", saying=f"{OTHER_HOST} is refused")
    assert server.requests == login.requests == []


async def test_a_query_is_signed_with_the_secrets_current_keys(namespace, caplog):
    caplog.set_level(logging.DEBUG)
    keys = AwsKeys("ASIATENANT", PASSWORD, "hunter/session+=")
    namespace.apply(secret(id="ASIATENANT\n", password=WRONG_PASSWORD, token=keys.token))
    async with (
        prometheus(lambda request: signed_by(request, "aps", keys), 403) as server,
        measuring(namespace) as harness,
    ):
        headers = [{"name": "x-amz-tenant", "value": "a  b"}, {"name": "X-Scope-OrgID", "value": "shop"}]
        url = f"{server.url}/workspaces/ws 1:é/?z=1&a=x+y"
        harness.apply(querying(url, aws=KEYS | {"sessionToken": key("token")}, headers=headers))
        outcome = await harness.until_reason("FetchFailed", saying="HTTP 403; check auth")
        namespace.apply(secret(id="ASIATENANT\n", password=f"{PASSWORD}\n", token=keys.token))
        await harness.until_values(harness.subscribe(), n=4, other=4)
    received = [dict(parse_qsl(request.target.partition("?")[2])) for request in server.requests]
    assert {"z": "1", "a": "x y", "query": QUERY} in received
    assert {request.headers["X-Scope-OrgID"] for request in server.requests} == {"shop"}
    assert "hunter" not in outcome.message + caplog.text


async def test_the_http_provider_signs_for_the_service_that_it_names(namespace):
    namespace.apply(secret(id="AKIA", password=PASSWORD))

    def answer(request):
        return 200, {"signed": int(signed_by(request, "execute-api", AwsKeys("AKIA", PASSWORD, None)))}

    async with Endpoint(answer) as server, measuring(namespace) as harness:
        settings = {"url": server.url, "auth": {"aws": KEYS | {"service": "execute-api"}}}
        harness.apply(polling("http", settings, n={"value": "body.signed"}))
        await harness.until_values(harness.subscribe(), n=1)


async def test_the_identity_is_looked_up_only_for_a_listed_namespace_and_follows_its_renewal():
    clock, skip = skipping_clock()
    async with prometheus() as server:
        identity = OwnIdentity(server.url, "listed", clock=clock)
        async with measuring(cloud_identity=identity, clock=clock) as harness:
            for settings in (LENT, LENT | ROLE):
                harness.apply(querying(server.url, aws=settings))
                await harness.until_reason("IdentityNotLent", saying="sources.cloudIdentityNamespaces")
                harness.delete()
            assert (identity.lookups, server.requests) == (0, [])
            harness.namespace, keys, identity.keys = "listed", identity.keys, None
            harness.apply(querying(server.url, aws=LENT))
            await harness.until_reason("FetchFailed", saying="cannot get AWS credentials of its own")
            for identity.keys in (keys, AwsKeys("ASIANEXT", "next", "next-session")):
                skip(300)
                await until_last(server, lambda request: signed_by(request, "aps", identity.keys))


@pytest.mark.parametrize("role", [{}, ROLE], ids=["itself", "through a role"])
async def test_the_identity_is_not_sent_to_a_tenants_server(namespace, role):
    async with prometheus() as cloud, prometheus() as other:
        namespace.apply(secret(url=other.url))
        identity = OwnIdentity(cloud.url, namespace.name)
        async with measuring(namespace, cloud_identity=identity) as harness:
            for where in ({"url": other.url}, {"urlFrom": key("url")}):
                harness.apply(
                    polling("prometheus", where | {"auth": {"aws": LENT | role}}, n={"query": "up"})
                )
                await harness.until_reason("FetchFailed", saying="sent only to AWS's endpoint for aps")
                harness.delete()
    assert (identity.lookups, cloud.requests, other.requests) == (0, [], [])


async def test_a_role_is_assumed_for_the_namespace_and_again_when_it_expires_or_is_revoked():
    sessions, revoked, (clock, skip) = [], [], skipping_clock()

    def accepts(request):
        return any(signed_by(request, "aps", keys) for keys in sessions if keys not in revoked)

    def answer(request):
        if request.method == "GET":
            return queries(request)
        if not signed_by(request, "sts", identity.keys):
            return 403, "<Error><Code>SignatureDoesNotMatch</Code></Error>"
        sessions.append(AwsKeys(f"ASIA{len(sessions)}", "secret", "session"))
        fields = zip(("AccessKeyId", "SecretAccessKey", "SessionToken"), sessions[-1], strict=True)
        return 200, f"<R xmlns='urn:sts'>{''.join(f'<{name}>{text}</{name}>' for name, text in fields)}</R>"

    queries = prometheus(accepts, 403).answer
    async with Endpoint(answer) as server:
        identity = OwnIdentity(server.url, "default", clock=clock)
        async with measuring(cloud_identity=identity, clock=clock) as harness:
            harness.apply(querying(server.url, aws=LENT | ROLE))
            await harness.until_values(feed := harness.subscribe(), n=4, other=4)
            skip(3000)
            await until_last(server, lambda request: signed_by(request, "aps", sessions[1]))
            revoked += sessions
            await eventually_async(lambda: harness.source().targets.failed_fetches > 1)
            assert len(sessions) == 2, "a session that is refused at once must not flood STS"
            skip(61)
            await harness.until_values(feed, n=4, other=4)
    assert len(sessions) == 3
    assert {"RoleArn": ROLE["roleArn"], "ExternalId": "rheostat:default"}.items() <= server.requests[
        0
    ].form.items()


@pytest.mark.parametrize(
    ("url", "is_aws"),
    [
        ("https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1", True),
        ("https://aps-workspaces-fips.eu-west-1.api.aws.", True),
        ("https://vpce-0a1-b2.aps-workspaces.eu-west-1.vpce.amazonaws.com", True),
        ("http://aps-workspaces.eu-west-1.amazonaws.com", False),
        ("https://aps-workspaces.eu-west-1.amazonaws.com:8443", False),
        ("https://aps-workspaces.eu-west-1.amazonaws.com.example", False),
        ("https://aps-workspaces.eu-west-1.amazonaws.com@host.example", False),
        ("https://aps-workspaces.eu-west-1.amazonaws.com.cn", False),
        ("https://aps-workspaces.s3.eu-west-1.amazonaws.com", False),
        ("https://aps-workspaces.execute-api.eu-west-1.amazonaws.com", False),
        ("https://vpce-0a1.vpce-svc-b2.eu-west-1.vpce.amazonaws.com", False),
    ],
)
def test_only_the_services_own_hosts_count_as_aws(url, is_aws):
    assert aws.is_endpoint(URL(url), "aps", REGION) == is_aws


def test_a_region_comes_from_the_host_and_cannot_name_another_service():
    assert aws.region_of(URL("https://aps-workspaces.us-gov-west-1.amazonaws.com")) == "us-gov-west-1"
    assert aws.region_of(URL("http://prometheus.monitoring")) == ""
    for region in ("s3", "s3-us-west-2", "s3-external-1", "compute-1"):
        assert not aws.is_endpoint(URL(f"https://aps-workspaces.{region}.amazonaws.com"), "aps", region)


CLIENT = {"tokenUrl": "https://login", "clientId": "app", "clientSecret": key("password")}


@pytest.mark.parametrize(
    ("credentials", "problem"),
    [
        ({"aws": {}, "ca": key("ca")}, "own identity allows no ca"),
        ({"aws": {}, "serverName": "other"}, "own identity allows no ca"),
        ({"aws": {"service": "sts"}}, "signs only for aps"),
        ({"aws": {}, "headers": [{"name": "Host", "value": "other"}]}, "is set already"),
        ({"aws": {"secretAccessKey": key("password")}}, "give both"),
        ({"aws": KEYS, "oauth2": CLIENT}, "only one of"),
        ({"bearerToken": key("token"), "oauth2": CLIENT}, "only one of"),
        ({"oauth2": CLIENT | {"tokenUrl": "https://app:secret@login"}}, "must not hold credentials"),
        ({"oauth2": CLIENT | {"clientIdFrom": key("id")}}, "exactly one of clientId"),
        ({"oauth2": CLIENT | {"parameters": {"grant_type": "password"}}}, "comes from the other fields"),
    ],
)
def test_a_mistake_is_refused(credentials, problem):
    with pytest.raises(Invalid, match=problem):
        policy(
            prometheus={"url": "https://server", "auth": credentials}, metrics=[{"name": "n", "query": "up"}]
        )


@pytest.mark.parametrize("credentials", [{"aws": {}}, {"oauth2": CLIENT}], ids=["aws", "oauth2"])
def test_pods_are_not_scraped_with_these_credentials(credentials):
    with pytest.raises(Invalid, match="does not apply"):
        policy(
            pods={"selector": {}, "port": 80, "auth": credentials}, metrics=[{"name": "n", "series": "up"}]
        )
