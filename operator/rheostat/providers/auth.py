"""Defines a source's `auth` settings, and builds credentials from the Secrets that they refer to.

Credentials are not tied to one protocol. A provider that does not speak HTTP takes the TLS context, and reads
the raw value of any `SecretKey` in its settings from `SourceCredentials.values`.
"""

import base64
import re
import ssl
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated

from pydantic import Field
from pydantic.alias_generators import to_camel

from rheostat.api.base import Model, ValidationRule, exactly_one
from rheostat.api.fields import ObjectName, keyed_by
from rheostat.api.rules import PolicyCompiler
from rheostat.api.status import ProblemError, Waiting

USE_LABEL = "rheostat.dev/use"
TLS_FIELDS = ("ca", "clientCertificate", "serverName")
HTTP_FIELDS = ("bearerToken", "basic", "headers", *TLS_FIELDS)
NEED_HTTPS = "ca, clientCertificate and serverName need https"
AwsName = Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9]*$", max_length=63)]

_Text = Annotated[str, Field(min_length=1, max_length=1024)]
_OWN_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "upgrade"}
_HEADER_VALUE = re.compile(rb"[\t\x20-\x7e\x80-\xff]{1,16384}")


class SecretKey(Model):
    """Refers to one value in a Secret."""

    name: ObjectName
    """The name of a Secret in this namespace. The Secret must have the label rheostat.dev/use: "true"."""
    key: Annotated[str, Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)]
    """The key in that Secret."""


class BasicAuth(Model):
    """Refers to a user's name and password."""

    username: SecretKey | None = None
    """The Secret key that holds the user's name. HTTP needs it. Other protocols can take it from the URL, or
    do without."""
    password: SecretKey
    """The Secret key that holds the password."""


class Header(Model):
    """Describes one extra HTTP header."""

    cel_rules = (exactly_one("value", "valueFrom"),)

    name: Annotated[str, Field(pattern=r"^[-A-Za-z0-9_]+$", max_length=128)]
    """The header's name."""
    value: Annotated[str, Field(pattern=r"^[ -~]*$", max_length=1024)] | None = None
    """The header's value, if it is not secret. A tenant's name is an example."""
    value_from: SecretKey | None = None
    """The Secret key that holds the header's value."""


class ClientCertificate(Model):
    """Refers to a Secret of the type kubernetes.io/tls."""

    name: ObjectName
    """The name of a Secret in this namespace that has the keys tls.crt and tls.key, and the label
    rheostat.dev/use: "true"."""


class OAuth2(Model):
    """Describes a client that gets its tokens with OAuth 2.0's client credentials grant."""

    cel_rules = (exactly_one("clientId", "clientIdFrom"),)

    token_url: Annotated[str, Field(pattern=r"^https?://", max_length=2048)]
    """The token endpoint."""
    client_id: _Text | None = None
    """The client's ID."""
    client_id_from: SecretKey | None = None
    """The Secret key that holds the client's ID."""
    client_secret: SecretKey
    """The Secret key that holds the client's secret."""
    scopes: Annotated[tuple[_Text, ...], Field(max_length=16)] = ()
    """The scopes to ask for."""
    parameters: Annotated[dict[str, _Text], Field(max_length=16)] | None = None
    """More fields for the token request, such as `audience`."""


class AwsAuth(Model):
    """Describes an AWS identity, and the scope of its signatures."""

    access_key_id: SecretKey | None = None
    """The Secret key that holds the access key's ID."""
    secret_access_key: SecretKey | None = None
    """The Secret key that holds the secret access key."""
    session_token: SecretKey | None = None
    """The Secret key that holds the session token of temporary keys."""
    role_arn: Annotated[str, Field(pattern=r"^arn:[-a-z]+:iam::\d+:role/[!-~]+$", max_length=2048)] | None = (
        None
    )
    """A role to assume first."""
    region: AwsName | None = None
    """The region to sign for. The default is the provider's, or the one in the URL's host."""
    service: AwsName | None = None
    """The service to sign for. The default for `prometheus` is aps."""


class Auth(Model):
    """Holds the credentials and the TLS settings of a provider."""

    cel_rules = (
        ValidationRule("!(has(self.bearerToken) && has(self.basic))", "give bearerToken or basic, not both"),
    )

    bearer_token: SecretKey | None = None
    """The Secret key that holds a token, which HTTP sends as `Authorization: Bearer`."""
    basic: BasicAuth | None = None
    """The user's name and password."""
    oauth2: OAuth2 | None = None
    """Gets a token from an OAuth 2.0 server, and sends it as `Authorization: Bearer`."""
    aws: AwsAuth | None = None
    """Signs requests with AWS SigV4. Without keys it uses Rheostat's own identity, if an administrator lends
    that to this namespace."""
    headers: Annotated[tuple[Header, ...], Field(max_length=16), keyed_by("name")] = ()
    """Extra headers to send with each HTTP request."""
    tls: bool | None = None
    """If true, a protocol other than HTTP uses TLS whatever its URL says. `ca`, `clientCertificate` and
    `serverName` imply that."""
    ca: SecretKey | None = None
    """The Secret key that holds the PEM certificates to trust. They replace the system's certificates."""
    client_certificate: ClientCertificate | None = None
    """The certificate to present to the server."""
    server_name: ObjectName | None = None
    """The name to expect in the server's certificate. The default is the URL's host or the pod's IP
    address."""


SecretValues = Mapping[SecretKey, bytes]


@dataclass(frozen=True, slots=True, repr=False)
class SourceCredentials:
    """Holds what a provider needs in order to connect. It is replaced whenever a Secret's value changes."""

    values: SecretValues = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    tls: ssl.SSLContext | None = None
    """This is None if the system's certificates are to be trusted and no certificate is presented."""
    server_name: str | None = None

    @classmethod
    def build(cls, auth: Auth | None, values: SecretValues) -> "SourceCredentials":
        """Raises ProblemError if a value cannot be used as `auth` says."""
        if auth is None:
            return cls(values)
        return cls(values, _headers(auth, values), _tls(auth, values), auth.server_name)

    def text(self, key: SecretKey) -> str:
        """Returns a Secret's value without the newline that `echo` and editors add."""
        return self.values[key].decode("utf-8-sig", errors="replace").rstrip("\r\n")

    def tls_context(self) -> ssl.SSLContext:
        return self.tls or _system_tls()


ANONYMOUS = SourceCredentials()


def secret_keys(settings: object) -> Iterator[SecretKey]:
    """Yields every reference to a Secret in a provider's settings, at any depth."""
    if isinstance(settings, SecretKey):
        yield settings
    elif isinstance(settings, ClientCertificate):
        yield from (SecretKey(name=settings.name, key=key) for key in ("tls.crt", "tls.key"))
    elif isinstance(settings, Model | Mapping | tuple | list):
        for part in settings if isinstance(settings, tuple | list) else dict(settings).values():
            yield from secret_keys(part)


def check_auth_fields(
    compiler: PolicyCompiler, path: str, auth: Auth | None, allowed: Collection[str]
) -> None:
    """Refuses the fields of `auth` that a provider cannot use. `allowed` has their names as in a manifest."""
    for name, value in auth or ():
        if value not in (None, ()) and to_camel(name) not in allowed:
            compiler.refuse(f"{path}.{to_camel(name)}", f"does not apply here; use {', '.join(allowed)}")


def needs_https(auth: Auth | None) -> bool:
    """Returns whether `auth` has TLS settings for the server. `ca` may serve a token endpoint alone."""
    if auth is None:
        return False
    secure_issuer = auth.oauth2 is not None and auth.oauth2.token_url.startswith("https:")
    return bool((auth.ca and not secure_issuer) or auth.client_certificate or auth.server_name)


def check_http_auth(compiler: PolicyCompiler, path: str, auth: Auth | None, *, secure: bool) -> None:
    """Refuses TLS settings without TLS, and headers that would be sent twice."""
    if auth is None:
        return
    if auth.basic and not auth.basic.username:
        compiler.refuse(f"{path}.basic.username", "is required for HTTP")
    if not secure and needs_https(auth):
        compiler.refuse(path, NEED_HTTPS)
    signs_in = auth.bearer_token or auth.basic or auth.oauth2 or auth.aws
    taken = _OWN_HEADERS | ({"authorization"} if signs_in else set())
    taken |= {"x-amz-date", "x-amz-security-token"} if auth.aws else set()
    for index, header in enumerate(auth.headers):
        if header.name.lower() in taken:
            compiler.refuse(f"{path}.headers[{index}].name", f"{header.name} is set already; leave it out")
        taken.add(header.name.lower())


@cache
def _system_tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def invalid_secret(message: str) -> ProblemError:
    return ProblemError(Waiting("SecretInvalid", message))


def _headers(auth: Auth, values: SecretValues) -> dict[str, str]:
    def text(reference: SecretKey) -> str:
        value = values[reference].strip()  # `echo` and editors add a newline.
        if not _HEADER_VALUE.fullmatch(value):
            raise invalid_secret(
                f"the key {reference.key} of the Secret {reference.name} must hold one line of up to 16 KiB"
            )
        return value.decode("latin-1")

    headers = {
        header.name.title(): text(header.value_from) if header.value_from else header.value or ""
        for header in auth.headers
    }
    if auth.bearer_token:
        headers["Authorization"] = f"Bearer {text(auth.bearer_token)}"
    if auth.basic and auth.basic.username:
        pair = b":".join(values[key].rstrip(b"\r\n") for key in (auth.basic.username, auth.basic.password))
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    return headers


def _tls(auth: Auth, values: SecretValues) -> ssl.SSLContext | None:
    if auth.ca is None and auth.client_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if auth.ca is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=values[auth.ca].decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            message = f"the key {auth.ca.key} of the Secret {auth.ca.name} is no PEM certificate"
            raise invalid_secret(message) from None
    if secret := auth.client_certificate:
        try:
            with tempfile.NamedTemporaryFile() as file:  # The ssl module reads a key only from a file.
                file.write(b"\n".join(values[key] for key in secret_keys(secret)))
                file.flush()
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise invalid_secret(
                f"tls.crt and tls.key of the Secret {secret.name} are not a certificate and its plain key"
            ) from None
    return context
