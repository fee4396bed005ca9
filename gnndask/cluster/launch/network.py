"""The address that a scheduler listens on."""

import socket
from contextlib import suppress

import psutil

from gnndask.errors import InputError

LOOPBACK = "127.0.0.1"


def address_of(interface: str, preferred: str | None = None) -> str:
    """One IPv4 address of this machine, never all of them.

    "auto" is the `preferred` address, else the one that the machine's name has, else the first.
    """
    states = psutil.net_if_stats()
    found = [
        (name, each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and (name not in states or states[name].isup)
    ]
    if interface == "auto":
        if preferred in (address for _, address in found):
            return str(preferred)
        outer = [address for _, address in found if not address.startswith("127.")]
        with suppress(OSError):
            if (named := socket.gethostbyname(socket.gethostname())) in outer:
                return named
        return outer[0] if outer else LOOPBACK
    for name, address in found:
        if interface in (name, address):
            return address
    known = ", ".join(f"{name} ({address})" for name, address in found)
    raise InputError(f"{socket.gethostname()} has no interface {interface}. It has {known}.")
