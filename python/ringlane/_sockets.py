"""Addresses, the sockets at them, and who is at the other end. Nothing here goes beyond this host."""

import errno
import fcntl
import ipaddress
import os
import re
import socket
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ._errors import RinglaneError, invalid

# A path, which starts with a zero byte in the abstract namespace, or a host and a port.
Address = str | tuple[str, int]
STAYS_HERE = "Python cannot encrypt, so it stays on this host; use loopback or a Unix socket"
# What a user looks like whom this process's user namespace does not map.
OVERFLOW_UID = 65534


def parse_address(given: str | os.PathLike[str]) -> Address:
    text = os.path.abspath(given) if isinstance(given, os.PathLike) else given.strip() if isinstance(given, str) else ""
    if path := re.fullmatch(r"(?i)(?:unix:(?!\d+$)(?://(?=/)|(?!//))|(?=\.{0,2}/))(?!@?$)([^\0-\x1f]+)", text):
        # An absolute path still holds after a change of folder.
        for form in ["\0" + path[1][1:]] if path[1][0] == "@" else [os.path.abspath(path[1]), path[1]]:
            if len(os.fsencode(form.lstrip("\0"))) <= 107:
                return form
        raise invalid("address", text, "a path of up to 107 bytes")
    if (inet := re.fullmatch(r"(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})", text)) and int(inet[3]) < 65536:
        return inet[1] or inet[2], int(inet[3])
    raise invalid("address", given, "'host:port', '[IPv6]:port', or a socket's path, as in 'unix:/run/app.sock'")


def format_address(address: Any) -> str:
    if isinstance(address, str | bytes):
        return "unix:" + os.fsdecode(address).replace("\0", "@")
    host = re.sub(r"^::ffff:(?=\d+\.)", "", address[0])
    return f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"


def dial(address: Address, timeout: float) -> socket.socket:
    failure: Exception = RinglaneError("ERR_UNSUPPORTED", STAYS_HERE)
    for family, place in _places(address):
        with ExitStack() as stack:
            sock = stack.enter_context(socket.socket(family))
            sock.settimeout(timeout)
            if family != socket.AF_UNIX and not _is_here(family, place):
                continue
            try:
                sock.connect(place)
            except OSError as error:
                failure = error
                continue
            if family != socket.AF_UNIX:
                here, there = sock.getsockname(), sock.getpeername()
                # With nobody listening, the kernel may give a dialler the very port that it is dialling.
                if here == there:
                    failure = ConnectionRefusedError("nothing is listening")
                if here == there or not (here[0] == there[0] or _is_loopback(there)):
                    continue
            stack.pop_all()
            return sock
    raise failure


def bind(address: Address) -> socket.socket:
    family, place = next(_places(address))
    if family != socket.AF_UNIX:
        if not _is_loopback(place):
            raise RinglaneError("ERR_LISTEN", f"other hosts could reach it: {STAYS_HERE}")
        return socket.create_server(place, family=family, backlog=4096)
    if place[0] == "\0":
        return socket.create_server(place, family=family, backlog=4096)
    with ExitStack() as stack:
        # Two that start at once must not both take the file for stale. Anyone can hold the lock, so the wait is short.
        with suppress(PermissionError):
            stack.callback(os.close, folder := os.open(os.path.dirname(place) or ".", os.O_RDONLY))
            for _ in range(100):
                with suppress(BlockingIOError):
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        with suppress(FileNotFoundError), socket.socket(family) as probe:
            probe.setblocking(False)
            if stat.S_ISSOCK(os.lstat(place).st_mode) and probe.connect_ex(place) == errno.ECONNREFUSED:
                os.unlink(place)
        sock = socket.create_server(place, family=family, backlog=4096)
        # The handshake decides who gets in.
        os.chmod(place, 0o666)
        return sock


def neighbour_at(sock: socket.socket) -> tuple[int | None, int | None]:
    """The user and the process at the other end, by the kernel's word. Over TCP, it names no process."""
    if sock.family == socket.AF_UNIX:
        pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return uid, pid or None
    wanted = [format_address(sock.getpeername()), format_address(sock.getsockname())]
    port = f":{sock.getpeername()[1]:04X} "
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for fields in (line.split() for line in Path("/proc/net", table).read_text().split("\n") if port in line):
                if fields[3] == "01" and [_listed_address(end) for end in fields[1:3]] == wanted:
                    return int(fields[7]), None
    return None, None


def is_own_user(uid: int | None) -> bool:
    if uid == os.geteuid() == OVERFLOW_UID:
        with suppress(OSError):
            return Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]
    return uid == os.geteuid() != OVERFLOW_UID


def _places(address: Address) -> Iterator[tuple[socket.AddressFamily, Any]]:
    if isinstance(address, str):
        yield socket.AF_UNIX, address
    else:
        yield from sorted((each[0], each[4]) for each in socket.getaddrinfo(*address, type=socket.SOCK_STREAM))


def _is_loopback(place: tuple[str, int]) -> bool:
    return ipaddress.ip_address(place[0].removeprefix("::ffff:")).is_loopback


def _is_here(family: socket.AddressFamily, place: tuple[Any, ...]) -> bool:
    """Only an address of this host can be bound."""
    with suppress(OSError), socket.socket(family) as probe:
        probe.bind((place[0], 0, *place[2:]))
        return True
    return False


def _listed_address(text: str) -> str:
    """As /proc/net/tcp writes one: in hexadecimal, with the address in the host's order, word by word."""
    words, port = text.split(":")
    packed = b"".join(bytes.fromhex(words[at : at + 8])[::-1] for at in range(0, len(words), 8))
    return format_address(
        (socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed), int(port, 16))
    )
