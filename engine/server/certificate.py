"""The certificate that the server creates for loopback, where any local process could take its port."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shadowpost.client.auth import get_certificate_path
from shadowpost.client.settings import EngineSettings
from shadowpost.common import files
from shadowpost.common.errors import UnavailableError

# Clients pin the certificate, so an expiry would add nothing but an outage. RFC 5280 reserves this date for "never".
NOT_BEFORE = datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC)
NOT_AFTER = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


def ensure_certificate(settings: EngineSettings) -> Path:
    """Create the missing files, and return the one that holds both the private key and the certificate.

    No file is replaced: an existing certificate may be the copy through which this user trusts another engine.
    """
    certificate_path = get_certificate_path(settings)
    key_path = certificate_path.with_suffix(".key")
    hint = f"Delete {certificate_path} and {key_path} to have new ones created, or set another token_file."
    try:
        if not key_path.exists():
            if certificate_path.exists():
                raise UnavailableError(f"The certificate {certificate_path} has no private key beside it.", hint)
            files.create_private_file(key_path, generate_key_and_certificate())
        certificate = x509.load_pem_x509_certificate(key_path.read_bytes())
        if not certificate_path.exists():
            files.create_private_file(certificate_path, certificate.public_bytes(serialization.Encoding.PEM))
        if x509.load_pem_x509_certificate(certificate_path.read_bytes()) != certificate:
            raise UnavailableError(f"The certificate {certificate_path} does not belong to {key_path}.", hint)
    except ValueError:
        raise UnavailableError(f"{certificate_path} or {key_path} is damaged.", hint) from None
    except OSError as error:
        raise UnavailableError(
            f"The engine's certificate cannot be stored in {key_path.parent}: {error.strerror}.",
            "Set token_file to a file in a writable directory, or set tls_cert and tls_key.",
        ) from None
    return key_path


def generate_key_and_certificate() -> bytes:
    """Return a new private key and its self-signed certificate for loopback, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Shadowpost engine")])
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in ("127.0.0.1", "::1")]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), NOT_BEFORE, NOT_AFTER)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), *addresses]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key_pem + certificate.public_bytes(pem)
