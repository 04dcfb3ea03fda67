"""Which proxy to go through, by the same rules as the C library's, where gRPC has rules of its own."""

import base64
import ipaddress
import os
import urllib.parse
from dataclasses import dataclass, field

from ._errors import CannotConnect

_DEFAULT_PORT = 80


@dataclass(frozen=True)
class Proxy:
    address: str
    login: str = field(default="", repr=False)  # USER:PASSWORD, percent-encoded

    @property
    def url(self) -> str:
        """gRPC ignores a URL that it cannot parse, so every special character in the login is encoded."""
        login = urllib.parse.quote(urllib.parse.unquote_to_bytes(self.login), safe=":")
        return f"http://{login}@{self.address}" if login else f"http://{self.address}"

    def request(self, address: str) -> bytes:
        """Asks for a tunnel to that address."""
        lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
        if self.login:
            basic = base64.b64encode(urllib.parse.unquote_to_bytes(self.login)).decode()
            lines.append(f"Proxy-Authorization: Basic {basic}")
        return "\r\n".join([*lines, "", ""]).encode()


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _host(address: str) -> str:
    return address.rpartition(":")[0].strip("[]").lower()


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(_host(address)).is_loopback
    except ValueError:
        return _host(address) == "localhost"


def _variable(name: str) -> str:
    return os.environ.get(name.lower()) or os.environ.get(name) or ""


def _covers(entry: str, address: str) -> bool:
    """Whether an entry of NO_PROXY names this address."""
    host = _host(address)
    if entry in ("*", address.lower()):
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.lstrip("*.")
        return host == domain or host.endswith(f".{domain}")


def _parse(text: str) -> Proxy:
    scheme, _, rest = text.rpartition("://")
    login, _, place = rest.rpartition("@")
    try:
        url = urllib.parse.urlsplit(f"//{place}")
        if scheme.lower() in ("", "http") and url.hostname:
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            return Proxy(f"{host}:{url.port or _DEFAULT_PORT}", login)
    except ValueError:
        pass
    raise CannotConnect("HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT")


def proxy_for(address: str) -> Proxy | None:
    text = _variable("HTTPS_PROXY")
    exempt = _variable("NO_PROXY").lower().replace(",", " ").split()
    if not text or is_loopback(address) or any(_covers(entry, address) for entry in exempt):
        return None
    return _parse(text)
