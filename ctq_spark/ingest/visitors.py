"""Who made a request, without keeping their address."""

import hashlib
import ipaddress
import socket
from collections.abc import Iterable
from functools import lru_cache

_INTERNAL = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1", "fc00::/7")
ID_BYTES = 10


def visitor_id(
    key: str | bytes, *, address: str | None = None, agent: str | None = None, user: str | None = None
) -> str:
    """The id that ingest gives the visitor of a server log.

    It is the first 20 hexadecimal digits of HMAC-SHA256(key, message). The message is "user\\n" + user for an
    authenticated user, and otherwise "client\\n" + address + "\\n" + agent, all in UTF-8. The address has no port and
    is in its shortest form. An absent agent is empty.
    """
    if user and user != "-":
        message = b"user\n" + user.encode()
    elif address:
        message = b"\n".join(
            (b"client", client_address(address.encode()), b"" if agent in (None, "-") else str(agent).encode())
        )
    else:
        raise ValueError("visitor_id needs a user or an address")
    return keyed_hashes(key.encode() if isinstance(key, str) else key, [message]).decode()


def keyed_hashes(key: bytes, messages: Iterable[bytes]) -> bytes:
    """The ids of the messages, joined. This is HMAC, with the key absorbed once rather than for every message."""
    block = (key if len(key) <= 64 else hashlib.sha256(key).digest()).ljust(64, b"\0")
    inner, outer = (hashlib.sha256(bytes(byte ^ pad for byte in block)).copy for pad in (0x36, 0x5C))
    digests = []
    for message in messages:
        first, second = inner(), outer()
        first.update(message)
        second.update(first.digest())
        digests.append(second.digest()[:ID_BYTES])
    return b"".join(digests).hex().encode()


def parse_address(text: bytes) -> bytes | None:
    """An IP address without label, port, brackets or zone, in its shortest form. None for anything else."""
    text = text.rpartition(b"=")[2].strip(b' "+()').removeprefix(b"%20")
    if text.startswith(b"["):
        text = text[1:].partition(b"]")[0]
    elif text.count(b":") == 1:
        text = text.partition(b":")[0]
    family = socket.AF_INET6 if b":" in text else socket.AF_INET
    try:
        packed = socket.inet_pton(family, text.partition(b"%")[0].decode())
    except (OSError, ValueError):
        return None
    if packed.startswith(b"\0" * 10 + b"\xff\xff"):
        family, packed = socket.AF_INET, packed[12:]
    return socket.inet_ntop(family, packed).encode()


@lru_cache(1 << 16)
def client_address(peer: bytes, forwarded: bytes = b"", trusted: tuple[str, ...] | None = None) -> bytes:
    """The client behind a connection from `peer`, which may be a host name or itself a forwarded list.

    Where proxies are named, it is the last address before the trusted ones, since a client can forge earlier ones.
    """
    hops = [address for hop in forwarded.split(b",") if hop and (address := parse_address(hop))]
    hops += [address for hop in peer.split(b",") if (address := parse_address(hop))] or [peer.lower()]
    if trusted is None:
        return hops[0]
    return next((hop for hop in reversed(hops) if hop not in (b"", b"-") and not _within(hop, trusted)), hops[0])


def is_internal(address: bytes | None) -> bool:
    """Whether an address belongs to a private network."""
    return address is None or _within(address, _INTERNAL)


@lru_cache(4096)
def _within(address: bytes, networks: tuple[str, ...]) -> bool:
    try:
        parsed = ipaddress.ip_address(address.decode())
    except ValueError:
        return False
    return any(parsed in network for network in _networks(networks))


@lru_cache(8)
def _networks(networks: tuple[str, ...]) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [ipaddress.ip_network(network, strict=False) for network in networks]
