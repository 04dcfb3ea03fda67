"""Finds out which hop is at fault when gRPC cannot connect.

gRPC reports a wrong CA, a proxy's refusal and a daemon that is restarting all as UNAVAILABLE, in words that
change between its releases. So the same way is walked again with plain sockets, one hop at a time. No call
is made and no token is sent.
"""

import contextlib
import http.client
import socket
import ssl
from http import HTTPStatus

from ._errors import CannotConnect, Interrupted
from ._proxy import Proxy, split_address
from ._route import Route
from ._tls import Tls, trusting_anyone

_TIMEOUT = 3.0  # seconds for each step
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and for an IP address
_OUT_OF_DATE = (9, 10)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG", "UNKNOWN_PROTOCOL")


def may_pass(http_status: int) -> bool:
    return http_status >= 500 or http_status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def _words(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _proxy_failure(proxy: Proxy, address: str, status: int) -> Exception:
    if may_pass(status):
        return Interrupted(f"the proxy {proxy.address} cannot reach {address}: HTTP status {status}")
    advice = "ask its administrator to allow that host and port, or list the host in NO_PROXY"
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        advice = "it wants a valid user and password, as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT"
    return CannotConnect(f"the proxy {proxy.address} refused {address} with HTTP status {status}: {advice}")


def _tunnel(link: socket.socket, proxy: Proxy, address: str) -> None:
    try:
        link.sendall(proxy.request(address))
        with contextlib.closing(http.client.HTTPResponse(link, method="CONNECT")) as response:
            response.begin()
    except OSError as error:
        raise Interrupted(f"the proxy {proxy.address} did not answer: {_words(error)}") from None
    except http.client.HTTPException:
        raise CannotConnect(f"the proxy {proxy.address} did not answer as an HTTP proxy") from None
    if response.status // 100 != 2:
        raise _proxy_failure(proxy, address, response.status)


def _dial(route: Route) -> socket.socket:
    first = route.proxy.address if route.proxy else route.address
    try:
        return socket.create_connection(split_address(first), _TIMEOUT)
    except OSError as error:
        hop = "the proxy" if route.proxy else "the server"
        raise Interrupted(f"cannot connect to {hop} {first}: {_words(error)}") from None


def _distrust(address: str, error: ssl.SSLCertVerificationError) -> CannotConnect:
    if error.verify_code in _WRONG_NAME:
        fault = f"is not for the host '{split_address(address)[0]}': connect by a name that it lists"
    elif error.verify_code in _OUT_OF_DATE:
        fault = "has expired or is not yet valid: check this machine's clock, or have it renewed"
    else:
        fault = (
            f"is not signed by a trusted CA ({error.verify_message}): use the credentials "
            "file for this server, or add its CA, or that of a proxy that inspects TLS, as ca_file"
        )
    return CannotConnect(f"the certificate of {address} {fault}")


def _shake_hands(link: socket.socket, tls: Tls, address: str) -> None:
    try:
        with tls.for_probe().wrap_socket(link, server_hostname=split_address(address)[0]) as secured:
            if secured.selected_alpn_protocol() != "h2":
                raise CannotConnect(f"{address} speaks TLS but not HTTP/2, so it is not a gRPC port")
            secured.recv(1)  # TLS 1.3 turns a client's certificate down only after the handshake
    except ssl.SSLCertVerificationError as error:
        raise _distrust(address, error) from None
    except ssl.SSLError as error:
        reason = error.reason or ""
        if reason in _NOT_TLS:
            raise CannotConnect(f"{address} does not speak TLS: it answered in plain text") from None
        if "ALERT" in reason and "INTERNAL" not in reason:
            words = reason.partition("ALERT_")[2].lower().replace("_", " ")
            raise CannotConnect(f"{address} refused the TLS handshake: {words}") from None


def _check_plain(link: socket.socket, address: str) -> None:
    trusting_anyone().wrap_socket(link, server_hostname=split_address(address)[0]).close()
    raise CannotConnect(
        f"{address} speaks TLS, and this client spoke plain text: give it credentials=, ca_file= or tls=True"
    )


def diagnose(route: Route) -> Exception | None:
    """CannotConnect for what trying again cannot mend, Interrupted for what it may, or None if no hop shows
    a fault."""
    try:
        with _dial(route) as link:
            if route.proxy:
                _tunnel(link, route.proxy, route.address)
            if route.tls:
                _shake_hands(link, route.tls, route.address)
            else:
                _check_plain(link, route.address)
    except (CannotConnect, Interrupted) as fault:
        return fault
    except (OSError, ValueError):
        pass  # a broken link, or an address such as unix:PATH that only gRPC understands
    return None
