"""Creates self-signed serving certificates, and a TLS server context whose certificate can be replaced."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CLOCK_SKEW = timedelta(hours=1)
"""A certificate is valid from this long before it was created."""


@dataclass(frozen=True)
class KeyPair:
    """Holds a certificate and its key, in PEM. Clients trust the certificate itself, so there is no CA."""

    certificate: bytes
    key: bytes


def self_signed(hosts: Sequence[str], now: datetime, lifetime: timedelta, *, client: str = "") -> KeyPair:
    """Returns a server's certificate. With `client`, it also authenticates a client of that name."""
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, *([ExtendedKeyUsageOID.CLIENT_AUTH] if client else [])]
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, client or f"rheostat-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - CLOCK_SKEW, now + lifetime)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .sign(key, hashes.SHA256())
    )
    # The API server cannot read the public half of a ServiceAccount key from PKCS #8.
    pem, sec1 = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return KeyPair(certificate.public_bytes(pem), key.private_bytes(pem, sec1, serialization.NoEncryption()))


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class ServerTls:
    """Serves new connections with the key pair that was last given to `use`. Open ones are not affected."""

    def __init__(self) -> None:
        self.pair: KeyPair | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def use(self, pair: KeyPair) -> None:
        """Switches to a key pair. If it is invalid, this raises `ssl.SSLError` and changes nothing."""
        if pair == self.pair:
            return
        with tempfile.NamedTemporaryFile() as file:  # The ssl module reads only files.
            file.write(pair.certificate + b"\n" + pair.key)
            file.flush()
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name)
            self.context.load_cert_chain(file.name)
        self.pair = pair
