"""A runtime's options, from its arguments or from the variables that Node reads too."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import RinglaneError


@dataclass(frozen=True)
class Settings:
    """Times are seconds."""

    name: str | None = None
    secret: str | None = None
    tls: bool = False
    allow_users: tuple[int, ...] = ()
    insecure: bool = False
    window: int = 4 << 20
    max_message_size: int = 256 << 20
    max_loan_bytes: int = 256 << 20
    max_peers: int = 4096
    connect_timeout: float = 10
    close_timeout: float = 10


def _matching(pattern: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ValueError
    return value


def _secret(value: object) -> str:
    text = _matching("[^\0\ufffd\ud800-\udfff]+", value.decode() if isinstance(value, bytes) else value)
    return _matching("(?s).+", re.sub(r"^[\s\ufeff]+|[\s\ufeff]+$", "", re.sub("\r\n?", "\n", text)))


def _boolean(value: object) -> bool:
    return _matching("true|1|yes|on|false|0|no|off", str(value).strip().lower()) in ("true", "1", "yes", "on")


def _users(value: Any) -> tuple[int, ...]:
    uids = re.split(r"[\s,]+", value.strip()) if isinstance(value, str) else value
    return tuple(int(_matching(r"\d+", str(uid))) for uid in uids)


def _size(most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        match = re.fullmatch(r"\s*([\d.]+)\s*(?:([kmg])i?)?b?\s*", str(value).lower())
        size = float(match[1]) * 1024 ** " kmg".index(match[2] or " ") if match else 0
        if not 1 <= size <= most or size % 1:
            raise ValueError
        return int(size)

    return parse


def _seconds(value: Any) -> float:
    if isinstance(value, bool) or not 0 < value < 2**31:
        raise ValueError
    return float(value)


_KINDS: dict[str, tuple[Callable[[Any], object], str]] = {
    "name": (lambda value: _matching("[^\0-\x1f\x7f-\x9f]{1,200}", value), "one line of 1 to 200 characters"),
    "secret": (_secret, "UTF-8 text that is not blank"),
    "tls": (bool, "False"),
    "allow_users": (_users, "a list of uids"),
    "insecure": (_boolean, "true or false"),
    "window": (_size(1 << 30), "a size up to 1GiB, in bytes or as text like '1MiB'"),
    "max_message_size": (_size(1 << 32), "a size up to 4GiB, in bytes or as text like '1MiB'"),
    "max_loan_bytes": (_size(1 << 40), "a size, in bytes or as text like '1MiB'"),
    "max_peers": (_size(1 << 20), "an integer above 0"),
    "connect_timeout": (_seconds, "seconds above 0, or in a variable whole milliseconds"),
    "close_timeout": (_seconds, "seconds above 0, or in a variable whole milliseconds"),
}


def resolve_options(given: Mapping[str, object]) -> Settings:
    if unknown := sorted(given.keys() - _KINDS.keys()):
        raise RinglaneError("ERR_INVALID_OPTION", f"Python has no option {unknown[0]!r}; it has {', '.join(_KINDS)}")
    values: dict[str, Any] = {"tls": any(os.environ.get(f"RINGLANE_TLS_{part}") for part in ("CA", "CERT", "KEY"))}
    for name, (parse, allowed) in _KINDS.items():
        source, value, variable = f"option {name}", given.get(name), f"RINGLANE_{name.upper()}"
        written = os.environ.get(variable, "")
        try:
            if value is None and (written.strip() or (written and name == "secret")):
                source, value = variable, written.strip()
                value = _boolean(value) if parse is bool else int(value) / 1000 if parse is _seconds else value
            if value is not None:
                values[name] = parse(value)
        except (ValueError, TypeError):
            actual = "" if name == "secret" else f", but is {value!r}"
            raise RinglaneError("ERR_INVALID_OPTION", f"{source} must be {allowed}{actual}") from None
    return Settings(**values)


def settings_of_parent(parent: Mapping[str, Any]) -> Settings:
    """From a worker's briefing, which has Node's names and units."""
    values = {re.sub("(?=[A-Z])", "_", name).lower(): value for name, value in parent.items()}
    values.update({name: values[name] / 1000 for name in ("connect_timeout", "close_timeout")})
    return Settings(**{name: value for name, value in values.items() if name in _KINDS})
