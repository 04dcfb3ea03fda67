"""The way to the daemon: its address, any proxy, TLS, and who the caller is."""

import os
import re
from dataclasses import dataclass, field

from ._credentials import Credentials, File, read_credentials, read_text
from ._errors import CredentialsError
from ._proxy import Proxy, is_loopback, proxy_for
from ._tls import Tls, check_certificates, check_key, system_authorities


@dataclass(frozen=True)
class Route:
    address: str
    proxy: Proxy | None = None
    tls: Tls | None = None
    token: str = field(default="", repr=False)
    name: str = ""  # as enrolled, if a credentials file says so
    # The token would cross a network in plain text, and nobody has said that it may. So it is held back until
    # the daemon shows that it enrolls nobody, by answering without it. Then it can only be the admin.token of
    # a daemon that its operator has put on a trusted network.
    withholds_token: bool = False
    key_path: File | None = None  # the file that the certificate's key, if any, comes from
    is_admin: bool = False  # by its credentials file, so it may act under any name


def token_refusal(address: str) -> CredentialsError:
    return CredentialsError(
        f"the token would travel to {address} in plain text; give tls=True, or on a network that you trust, "
        "insecure=True"
    )


def _check_address(address: str) -> None:
    if address.startswith(("http://", "https://")) or ":" not in address:
        raise ValueError(
            f'expected an address of the form HOST:PORT, such as "127.0.0.1:7070", got {address!r}'
        )


def _authorities(found: Credentials, path: File | None, ca_file: File | None) -> str:
    usual = check_certificates(found.ca, f'"ca" in {path}') if found.ca else system_authorities()
    return usual + (check_certificates(read_text(ca_file), str(ca_file)) if ca_file else "")


def _check_key_source(found: Credentials, path: File, key_file: File | None) -> None:
    needs_key = found.certificate and not found.key
    if needs_key and not key_file:
        raise CredentialsError(
            f"{path} holds no key; give the key from `fedagg keygen` as key_file (--key-file)"
        )
    if key_file and not needs_key:
        raise CredentialsError(f"{path} has a key or a token of its own, so give no key file with it")


def _certificate_and_key(
    found: Credentials, path: File | None, cert_file: File | None, key_file: File | None
) -> tuple[str, str]:
    if cert_file:
        certificate = check_certificates(read_text(cert_file), str(cert_file))
    elif found.certificate:
        certificate = check_certificates(found.certificate, f'"certificate" in {path}')
    else:
        return "", ""
    key = read_text(key_file) if key_file else found.key
    check_key(certificate, key, str(key_file) if key_file else f'"key" in {path}')
    return certificate, key


def find_route(
    address: str | None,
    *,
    credentials: File | None = None,
    tls: bool = False,
    ca_file: File | None = None,
    cert_file: File | None = None,
    key_file: File | None = None,
    token: str | None = None,
    insecure: bool = False,
) -> Route:
    """The arguments are those of `Client`."""
    if address is None and credentials is None:
        credentials = os.environ.get("FEDAGG_CREDENTIALS")
        if not credentials:
            raise ValueError('expected an address, as in "host:7070", or credentials="site-a.credentials"')
    if credentials is None and (cert_file is None) != (key_file is None):
        raise ValueError("a certificate and its key go together: give key_file with cert_file or credentials")
    if credentials is not None and (token or cert_file):
        raise ValueError("the credentials file says who this is, so give no token or certificate with it")
    found = Credentials() if credentials is None else read_credentials(credentials)
    if credentials is not None:
        _check_key_source(found, credentials, key_file)
    address = found.server if address is None else address
    _check_address(address)
    token = token or found.token
    if not re.fullmatch("[!-~]*", token):
        raise CredentialsError("a token is one word of ASCII characters")
    security = None
    if tls or ca_file or cert_file or found.tls or found.certificate:
        identity = _certificate_and_key(found, credentials, cert_file, key_file)
        security = Tls(_authorities(found, credentials, ca_file), *identity)
    is_exposed = bool(token) and not (security or insecure or is_loopback(address))
    if is_exposed and found.token:
        raise token_refusal(address)
    key_path, is_admin = key_file or credentials, found.role == "admin"
    return Route(address, proxy_for(address), security, token, found.name, is_exposed, key_path, is_admin)
