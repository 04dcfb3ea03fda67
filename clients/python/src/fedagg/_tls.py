"""Whom to trust and what to present, checked by Python's ssl module: gRPC takes any text, and fails later."""

import contextlib
import os
import ssl
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grpc

from ._errors import CredentialsError


def _hashed_files() -> Iterator[Path]:
    """The CAs that OpenSSL would look up by name in SSL_CERT_DIR. It reads them only during a handshake."""
    paths = ssl.get_default_verify_paths()
    for folder in filter(
        None, os.environ.get(paths.openssl_capath_env, paths.openssl_capath).split(os.pathsep)
    ):
        with contextlib.suppress(OSError):
            yield from sorted(Path(folder).glob("[0-9a-f]" * 8 + ".[0-9]*"))


def system_authorities() -> str:
    """gRPC would use a list of its own, which lacks the CAs that a site has installed."""
    context = ssl.create_default_context()
    for file in _hashed_files():
        with contextlib.suppress(OSError):  # OpenSSL too passes over a file that it cannot read
            context.load_verify_locations(cafile=file)
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))


def check_certificates(pem: str, origin: str) -> str:
    """Returns the text without what is not ASCII, which a bundle may have in its comments."""
    pem = pem.encode("ascii", errors="ignore").decode()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise CredentialsError(f"{origin} is damaged, or is not a certificate in PEM form") from None
    return pem + "\n"


@contextlib.contextmanager
def _as_file(secret: str) -> Iterator[str]:
    """The ssl module reads keys only from files. On Linux this one is on no disk."""
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("fedagg"), "wb") as file:
            file.write(secret.encode())
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as private:
            Path(private, "key").write_bytes(secret.encode())
            yield str(Path(private, "key"))


def _present(context: ssl.SSLContext, certificate: str, key: str) -> None:
    with _as_file(f"{certificate}\n{key}") as path:
        context.load_cert_chain(path, password="")  # or OpenSSL would ask at the terminal


def check_key(certificate: str, key: str, origin: str) -> None:
    try:
        _present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), certificate, key)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise CredentialsError(f"{origin} does not belong to the certificate") from None
        raise CredentialsError(
            f"{origin} is damaged, has a passphrase, or is not a key in PEM form"
        ) from None


@dataclass(frozen=True, repr=False)
class Tls:
    """All PEM. With no authorities, which is so where Python cannot find the system's, gRPC uses its own."""

    authorities: str
    certificate: str = ""
    key: str = ""

    def for_grpc(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(
            self.authorities.encode() or None, self.key.encode() or None, self.certificate.encode() or None
        )

    def for_probe(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.authorities:
            context.load_verify_locations(cadata=self.authorities)
        else:
            context = trusting_anyone()
        if self.certificate:
            _present(context, self.certificate, self.key)
        context.set_alpn_protocols(["h2"])
        return context


def trusting_anyone() -> ssl.SSLContext:
    """Only for finding out what a port speaks: nothing is sent through it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
