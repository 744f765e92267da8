"""A party's throwaway key and certificate, and the TLS settings that go with them."""

import datetime
import secrets
import ssl
import tempfile
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519


class Identity:
    """A fresh key that never leaves this process. Peers are given `certificate`, in PEM."""

    def __init__(self, name: str) -> None:
        self.name = name
        key = ed25519.Ed25519PrivateKey.generate()
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - day)
            .not_valid_after(now + day)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .sign(key, None)
        )
        self.certificate = certificate.public_bytes(serialization.Encoding.PEM).decode()
        self._password = secrets.token_urlsafe(32).encode()
        self._encrypted_key = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(self._password),
        )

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
