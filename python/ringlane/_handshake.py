"""From a new socket to the terms of a connection. It blocks the thread that it runs on, until a deadline."""

import hashlib
import hmac
import json
import os
import secrets
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ._connection import Terms
from ._errors import RinglaneError
from ._link import File, receive
from ._options import Settings
from ._progress import now
from ._sockets import format_address, is_own_user, neighbour_at

MAGIC, VERSION = b"RINGLANE", 3
LACKS = ["heartbeats", "encryption", "topics", "streams", "remote memory", "streamed input", "clones"]
NO_TLS = "Python cannot encrypt"


class Handshake:
    def __init__(self, sock: socket.socket, settings: Settings, dialled: bool, deadline: float) -> None:
        self.socket, self.settings, self.dialled, self.deadline = sock, settings, dialled, deadline
        self._files: deque[File] = deque(maxlen=1)
        self._by_path = sock.family == socket.AF_UNIX
        self._nonces = ""

    def run(self, runtime_id: str, refusal: Callable[[], str]) -> Terms:
        """Afterwards `socket` may be another. A listener gives any `refusal` once the dialler has proved itself."""
        sock, settings = self.socket, self.settings
        local, remote = format_address(sock.getsockname()), format_address(sock.getpeername())
        ends = [local, remote] if self.dialled else [remote, local]
        if self._by_path:
            ends = [ends[1], ends[1]]
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._greet()
        uid, pid = neighbour_at(sock)
        mine = _offer(settings, runtime_id, " ".join(ends))
        theirs = self._exchange_offers(mine, uid, refusal)
        clock_offset = now() - theirs["clock"] / 1000
        if shares_memory := self._share(mine, theirs):
            # A path names the process that began to listen, and TCP none. The new socket is the peer's own work.
            uid, pid = neighbour_at(self.socket) if self.dialled or not self._by_path else (uid, pid)
        if theirs["transport"] == "ucx":
            raise RinglaneError("ERR_UCX_UNAVAILABLE", "it has transport 'ucx', and Python has no UCX")
        unproven = not shares_memory or not (self._by_path or mine["network"] == theirs["network"] != "")
        if settings.secret and unproven and not (settings.insecure and theirs.get("insecure") is True):
            raise RinglaneError("ERR_AUTH", f"{NO_TLS}, so a secret needs a Unix socket, or loopback with no forward")
        return Terms(
            address=ends[1] if self._by_path else remote,
            dialled=self.dialled,
            window=theirs["window"],
            first_window=theirs["firstWindow"],
            max_message_size=min(settings.max_message_size, theirs["maxMessageSize"]),
            clock_offset=clock_offset,
            transport="unix" if shares_memory or self._by_path else "tcp",
            shares_memory=shares_memory,
            name=theirs.get("name"),
            uid=uid,
            pid=pid,
        )

    def _greet(self) -> None:
        has_secret, nonce = self.settings.secret is not None, secrets.token_hex(16)
        hello = {"nonce": nonce, "secret": has_secret, "encrypts": False, "tls": False, "plain": True}
        first = b"" if self.dialled else self._take(1)
        self._send(hello, before=MAGIC + VERSION.to_bytes(4, "little"))
        # Byte by byte, so that a short request in another protocol is refused at once.
        if not MAGIC.startswith(first) or any(self._take(1)[0] != expected for expected in MAGIC[len(first) :]):
            raise RinglaneError("ERR_PROTOCOL", "it does not speak the ringlane protocol")
        if (version := int.from_bytes(self._take(4), "little")) != VERSION:
            problem = f"it speaks version {version} of the protocol, and this end version {VERSION}"
            raise RinglaneError("ERR_PROTOCOL", f"{problem}; upgrade the older end")
        theirs = self._read()
        if theirs.get("tls"):
            raise RinglaneError("ERR_AUTH", f"it speaks TLS, and {NO_TLS}")
        if not isinstance(theirs.get("nonce"), str) or len(theirs["nonce"]) != len(nonce):
            raise RinglaneError("ERR_PROTOCOL", "it sent no nonce")
        if bool(theirs.get("secret")) != has_secret:
            problem = (
                "it has no secret, and this end has one" if has_secret else "it has a secret, and this end has none"
            )
            raise RinglaneError("ERR_AUTH", f"{problem}; give both ends the same secret")
        self._nonces = nonce + theirs["nonce"] if self.dialled else theirs["nonce"] + nonce

    def _exchange_offers(self, mine: dict[str, Any], uid: int | None, refusal: Callable[[], str]) -> dict[str, Any]:
        if self.dialled:
            self._prove("dialler", mine)
            answer = self._read()
            if "refusal" in answer:
                code = "ERR_AUTH" if answer.get("code") == "ERR_AUTH" else "ERR_CONNECT"
                raise RinglaneError(code, f"it refused: {answer['refusal']}")
            return self._verify("listener", answer)
        message, settings = self._read(), self.settings
        try:
            theirs = self._verify("dialler", message)
            if not (settings.secret or settings.insecure or uid in (0, *settings.allow_users) or is_own_user(uid)):
                fix = "add that to its allow_users (RINGLANE_ALLOW_USERS), or give both ends a secret"
                raise RinglaneError("ERR_AUTH", f"the listener does not admit user {uid}; {fix}")
            if reason := refusal():
                raise RinglaneError("ERR_CONNECT", reason)
        except RinglaneError as error:
            self._send({"refusal": error.message, "code": error.code})
            raise
        self._prove("listener", mine)
        return theirs

    def _sign(self, role: str, offer: str) -> str:
        text = f"{role} {self._nonces} {offer}".encode(errors="replace")
        return hmac.new((self.settings.secret or "").encode(), text, "sha256").hexdigest()

    def _prove(self, role: str, mine: dict[str, Any]) -> None:
        offer = json.dumps({**mine, "clock": now() * 1000})
        self._send({"offer": offer, "proof": self._sign(role, offer)})

    def _verify(self, role: str, message: dict[str, Any]) -> dict[str, Any]:
        offer, proof = message.get("offer"), message.get("proof")
        if not (isinstance(offer, str) and isinstance(proof, str) and proof.isascii()):
            raise RinglaneError("ERR_PROTOCOL", "it sent no proof")
        if not hmac.compare_digest(proof, self._sign(role, offer)):
            raise RinglaneError("ERR_AUTH", "the secrets differ; give both ends the same secret")
        theirs = _parse_object(offer)
        theirs.setdefault("firstWindow", theirs.get("window"))
        match theirs:
            case {"clock": int() | float(), "ends": str(), "network": str(), "transport": str(), "obstacles": dict()}:
                sizes = [theirs.get(name) for name in ("window", "firstWindow", "maxMessageSize")]
                if all(isinstance(size, int) and 0 < size <= 2**32 for size in sizes) and abs(theirs["clock"]) < 2**53:
                    return theirs
        raise RinglaneError("ERR_PROTOCOL", "it sent a malformed offer")

    def _share(self, mine: dict[str, Any], theirs: dict[str, Any]) -> bool:
        """Moves to a Unix socket of the two ends' own, which passes descriptors, if they can have one."""
        by_path = self._by_path and theirs["ends"].startswith("unix:")
        elsewhere = mine["network"] and theirs["network"] and mine["network"] != theirs["network"]
        if theirs["obstacles"].get("descriptors") or not (
            by_path or (mine["ends"] == theirs["ends"] and not elsewhere)
        ):
            return False
        with ExitStack() as stack:
            try:
                moved = (self._take_socket if self.dialled else self._give_socket)(by_path, stack)
            except _ObstacleError:
                return False
            except OSError as error:
                self._send({"problem": str(error)})
                return False
            stack.callback(self.socket.close)
            self.socket = socket.socket(fileno=moved.detach())
        return True

    def _give_socket(self, by_path: bool, stack: ExitStack) -> socket.socket:
        if by_path:
            own, other = map(stack.enter_context, socket.socketpair())
            self._send({}, other.fileno())
            self._turn()
            return own
        name, token = secrets.token_hex(16), secrets.token_hex(16)
        meeting = stack.enter_context(socket.create_server(f"\0ringlane-{name}", family=socket.AF_UNIX, backlog=4096))
        meeting.setblocking(False)
        self._send({"name": name, "token": token})
        self._turn()
        # Anyone can see the name and connect.
        for _ in range(4097):
            with meeting.accept()[0] as guest, suppress(BlockingIOError):
                if hmac.compare_digest(guest.recv(64, socket.MSG_DONTWAIT), token.encode()):
                    own = stack.enter_context(guest.dup())
                    self._send({})
                    return own
        raise OSError("the peer's Unix socket did not come")

    def _take_socket(self, by_path: bool, stack: ExitStack) -> socket.socket:
        invitation = self._turn()
        if not by_path:
            own = stack.enter_context(socket.socket(socket.AF_UNIX))
            own.setblocking(False)
            own.connect(f"\0ringlane-{invitation.get('name')}")
            own.send(str(invitation.get("token")).encode(errors="replace"), socket.MSG_NOSIGNAL)
        elif self._files:
            own = stack.enter_context(socket.socket(fileno=os.dup(self._files[0].fd)))
            self._files.clear()
        else:
            raise OSError("a descriptor did not arrive (is a forward in the way, or ulimit -n too low?)")
        self._send({})
        if not by_path:
            self._turn()
        return own

    def _turn(self) -> dict[str, Any]:
        if (heard := self._read()).get("problem"):
            raise _ObstacleError
        return heard

    def _send(self, message: dict[str, Any], *fds: int, before: bytes = b"") -> None:
        body = json.dumps(message).encode()
        control = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fd.to_bytes(4, "little")) for fd in fds]
        # After a failure, what the other end said last is still to be read, and then its end.
        with suppress(ConnectionError):
            self.socket.sendmsg([before, len(body).to_bytes(4, "little"), body], control, socket.MSG_NOSIGNAL)

    def _read(self) -> dict[str, Any]:
        if (length := int.from_bytes(self._take(4), "little")) > 64 * 1024:
            raise RinglaneError("ERR_PROTOCOL", f"it announced a handshake message of {length} bytes")
        return _parse_object(self._take(length))

    def _take(self, length: int) -> bytes:
        """It reads no further, since what follows the handshake is the link's."""
        rest = memoryview(data := bytearray(length))
        try:
            while rest:
                self.socket.settimeout(max(self.deadline - now(), 0.001))
                if not (size := receive(self.socket, rest, self._files)):
                    raise ConnectionError
                rest = rest[size:]
        except TimeoutError:
            raise RinglaneError("ERR_CONNECT", "no answer came in time (connect_timeout)") from None
        except ConnectionError:
            raise RinglaneError("ERR_CONNECT", "it hung up during the handshake") from None
        return bytes(data)


class _ObstacleError(Exception):
    """The other end could not take its turn."""


def _parse_object(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(text), dict):
            return message
    raise RinglaneError("ERR_PROTOCOL", "it sent a malformed handshake message")


def _offer(settings: Settings, runtime_id: str, ends: str) -> dict[str, Any]:
    network = ""
    with suppress(OSError):
        facts = [Path("/proc/sys/kernel/random/boot_id").read_text(), [os.readlink("/proc/self/ns/net")]]
        network = hashlib.sha256(json.dumps(facts, separators=(",", ":")).encode()).hexdigest()[:16]
    obstacles = {"descriptors": "", "rings": "Python has no rings"}
    return {
        **({"name": settings.name} if settings.name else {}),
        **{"engine": f"{runtime_id}_0", "ends": ends, "pid": os.getpid(), "network": network, "lacks": LACKS},
        **{"window": settings.window, "maxMessageSize": settings.max_message_size, "insecure": settings.insecure},
        **{"transport": "auto", "peerTimeout": 10_000, "pids": "", "posix": "", "ucxVersion": ""},
        "obstacles": obstacles | dict.fromkeys(("shm", "rdma", "tcp"), "Python has no UCX"),
    }
