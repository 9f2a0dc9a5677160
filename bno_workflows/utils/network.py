"""Classification of host names."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Check `host` without resolving it: a machine's own name is often loopback only locally."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
