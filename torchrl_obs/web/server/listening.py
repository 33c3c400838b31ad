"""The server's socket, and its address."""

import errno
import ipaddress
import socket

from torchrl_obs.recording.layout import RecordingError

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 8720

_PORTS_TRIED = 50
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


class ServerError(RecordingError):
    """A dashboard cannot be started. The message says why."""


def listen(host: str, port: int, *, or_next: bool = False) -> socket.socket:
    """Port 0 is any free one. With ``or_next``, a busy port gives way to those after it."""
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ServerError(f"--host {host!r} is no name or address that is known here.") from None
    family, *_, (address, _, *scope) = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    for tried in range(port, min(port + (_PORTS_TRIED if or_next else 1), 1 << 16)):
        try:
            listener = socket.create_server((address, tried, *scope), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = str(error.strerror).partition(" (")[0]
                raise ServerError(f"Cannot listen on {host}, port {tried}: {cause}.") from None
        else:
            # Connections inherit this. Without it, a small answer waits 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise ServerError(f"Port {port} is in use. Pass another --port, or 0 for any free one.")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def from_here(address: str) -> str:
    """Where this machine reaches a socket that is bound to ``address``."""
    return _WILDCARDS.get(address, address)


def from_anywhere(address: str) -> str:
    return socket.gethostname() if address in _WILDCARDS else address


def web_address(host: str, port: int, token: str | None) -> str:
    """
    >>> web_address("::1", 8720, "abc"), web_address("node7", 80, None)
    ('http://[::1]:8720/?token=abc', 'http://node7:80/')
    """
    query = f"?token={token}" if token else ""
    return f"http://{bracketed(host)}:{port}/{query}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
