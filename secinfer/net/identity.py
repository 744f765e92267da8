"""A party's key and certificate, and the TLS settings that go with them."""

import datetime
import secrets
import ssl
import tempfile
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat


class Identity:
    """A fresh key, or one `stored` as (key, certificate). Peers are given `certificate`. All are in PEM."""

    def __init__(self, name: str, *, days: int = 1, stored: tuple[bytes, str] | None = None) -> None:
        self.name = name
        self._key: PrivateKeyTypes
        if stored:
            self._key, self.certificate = serialization.load_pem_private_key(stored[0], None), stored[1]
            if (
                x509.load_pem_x509_certificate(self.certificate.encode()).public_key()
                != self._key.public_key()
            ):
                raise ValueError("it is not the key of that certificate")
        else:
            self._key = ed25519.Ed25519PrivateKey.generate()
            self.certificate = _certify(name, self._key, days)
        self._password = secrets.token_urlsafe(32).encode()
        self._encrypted_key = self._key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(self._password)
        )

    def private_key(self) -> bytes:
        return self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())

    def derive(self, purpose: bytes) -> bytes:
        """A 256-bit secret that only the holders of this key can work out."""
        return HKDF(hashes.SHA256(), 32, None, purpose).derive(self.private_key())

    def context(self, trusted: Iterable[str], *, server_side: bool) -> ssl.SSLContext:
        """Settings for TLS 1.3 with a peer that must present one of the `trusted` certificates."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # a peer is known by its certificate, not by its address
        context.verify_mode = ssl.CERT_REQUIRED
        if server_side:
            context.num_tickets = 0
        for certificate in trusted:
            context.load_verify_locations(cadata=certificate)
        # The ssl module loads keys from paths only. These files have no name, so no crash leaves them behind.
        with tempfile.TemporaryFile(buffering=0) as chain, tempfile.TemporaryFile(buffering=0) as key:
            for file, content in (chain, self.certificate.encode()), (key, self._encrypted_key):
                file.write(content)
                file.seek(0)
            context.load_cert_chain(f"/dev/fd/{chain.fileno()}", f"/dev/fd/{key.fileno()}", self._password)
        return context


def _certify(name: str, key: ed25519.Ed25519PrivateKey, days: int) -> str:
    # OpenSSL finds a trusted certificate by its subject, so two keys with one name must still differ.
    parts = {x509.NameOID.COMMON_NAME: name, x509.NameOID.SERIAL_NUMBER: secrets.token_hex(8)}
    subject = x509.Name([x509.NameAttribute(*part) for part in parts.items()])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + days * day)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, None)
    )
    return certificate.public_bytes(Encoding.PEM).decode()
