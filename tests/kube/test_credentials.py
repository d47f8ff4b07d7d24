import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from kubernetes.aio.config import incluster_config

from rheostat.kube.client import ApiError, Client
from rheostat.kube.credentials import Credentials, NoCluster
from rheostat.runtime.tls import self_signed
from tests.support.kubeconfig import kubeconfig


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff",
        kubeconfig(cluster={"certificate-authority-data": "abc"}),
        kubeconfig(cluster={"certificate-authority-data": "YWJj"}),
        kubeconfig(user={"client-certificate-data": "YWJj", "client-key-data": "YWJj"}),
    ],
    ids=["empty", "binary", "base64", "authority", "client"],
)
def test_a_damaged_kubeconfig_is_named(tmp_path, content):
    (tmp_path / "damaged").write_bytes(content)
    with pytest.raises(NoCluster, match="damaged"):
        asyncio.run(Credentials.load(str(tmp_path / "damaged")))


def test_an_empty_namespace_in_the_context_is_the_default_one(tmp_path):
    (tmp_path / "config").write_bytes(kubeconfig(context={"namespace": ""}))
    assert asyncio.run(Credentials.load(str(tmp_path / "config"))).namespace == "default"


def test_a_token_file_that_is_empty_for_a_moment_is_an_error_that_callers_retry(
    tmp_path, monkeypatch, free_port
):
    token, authority, namespace = (tmp_path / name for name in ("token", "ca.crt", "namespace"))
    token.write_text("secret")
    authority.write_bytes(self_signed(["localhost"], datetime.now(UTC), timedelta(days=1)).certificate)
    namespace.write_text("ops")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(free_port()))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    always_due = SimpleNamespace(datetime=datetime, timedelta=lambda **_: timedelta(0))
    monkeypatch.setattr(incluster_config, "datetime", always_due)

    async def ask():
        async with Client(await Credentials.load()) as client:
            token.write_text("")
            await client.get("/api")

    with pytest.raises(ApiError, match="cannot read the token"):
        asyncio.run(ask())
