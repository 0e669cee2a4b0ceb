"""A throwaway certificate authority, for servers that speak TLS."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_UNUSED = (
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "encipher_only",
    "decipher_only",
)


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.certificate = folder / "ca.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        may_sign = x509.KeyUsage(
            digital_signature=True, key_cert_sign=True, crl_sign=True, **dict.fromkeys(_UNUSED, False)
        )
        self._sign("Test CA", self._key, self.certificate, x509.BasicConstraints(ca=True, path_length=None), may_sign)

    def issue(self, name: str) -> tuple[Path, Path]:
        """Return a certificate and its key. It is valid for 127.0.0.1 and, on purpose, not for `localhost`."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self.certificate.with_name(f"{name}.pem")
        key_file = self.certificate.with_name(f"{name}.key")
        self._sign(name, key, certificate, x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]))
        key_file.touch(0o600)
        pem = serialization.Encoding.PEM
        layout = serialization.PrivateFormat.PKCS8
        key_file.write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))
        return certificate, key_file

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, path: Path, *extensions: x509.ExtensionType) -> None:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Test CA"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=30),
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
