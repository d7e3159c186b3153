"""Client IP resolution behind reverse proxies, shared by the dashboard and the gateway."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

type IPNetwork = IPv4Network | IPv6Network


def get_client_ip(peer: str, forwarded_for: str, trusted: Sequence[IPNetwork]) -> str:
    """Return the nearest IP address that is not a trusted proxy.

    Each proxy appends its own peer to `X-Forwarded-For`, so the list is read from the right.
    Entries to the left of the first untrusted address are unverified.
    """
    if peer.startswith("::ffff:"):  # A dual-stack socket reports IPv4 peers in this form.
        peer = str(_parse_ip(peer) or peer)
    if not (trusted and forwarded_for) or not (client_ip := _parse_ip(peer)):
        return peer
    for hop in reversed(forwarded_for.split(",")):
        if not any(client_ip in network for network in trusted) or not (hop_ip := _parse_ip(hop)):
            break
        client_ip = hop_ip
    return str(client_ip)


def _parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        # An IPv6 zone is free text, and is meaningful only on its own host.
        address = ip_address(text.strip().partition("%")[0])
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
