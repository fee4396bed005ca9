"""A key and certificate for one cluster. Whoever holds them can run code on it."""

import datetime
import os
from pathlib import Path

from gnndask.errors import InputError

FILE = "keys.pem"
ROLES = ("client", "scheduler", "worker")


def new_keys() -> tuple[str, str]:
    """The certificate, which is its own authority, and the key.

    Dask's `Security.temporary` dates its certificate from this second, so that a machine whose
    clock is behind refuses it.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gnndask")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),
        not_valid_after=now + datetime.timedelta(days=365),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), secret.decode()


def make_private_folder(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}. Set folder in the profile."
        ) from None


def write_keys(path: Path, text: str) -> None:
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            if os.fstat(file.fileno()).st_mode & 0o077:
                raise PermissionError(0, "its file system would let others read them")
            file.write(text)
    except OSError as error:
        raise InputError(
            f"Cannot keep keys in {path.parent}: {error.strerror}. Set folder in the profile."
        ) from None


def security_options(certificate: str, key: str | None = None) -> dict[str, str | bool]:
    """Arguments for Dask's `Security`, from the PEM texts or the path of a file with both."""
    options: dict[str, str | bool] = {"require_encryption": True, "tls_ca_file": certificate}
    for role in ROLES:
        options |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key or certificate}
    return options
