"""What Node's `runtime.spawn` runs for a Python module. Its place gives the worker the ringlane of that npm package.

It keeps to the syntax of Python 3.6, so that it can tell the parent that this Python is too old.
"""

import array
import fcntl
import json
import mmap
import os
import signal
import socket
import struct
import sys
from typing import Any

# See "Workers" in docs/wire-format.md.
PARCEL, LIFELINE = 3, 4
LAST_WORDS_BYTES, LAST_WORDS = 16, 64
F_SETSIG = 10


def main() -> None:
    # Behind an `execPath` that is a wrapper, the parent knows only the wrapper's pid.
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(LIFELINE, F_SETSIG, signal.SIGKILL)
    os.set_inheritable(LIFELINE, False)
    with socket.socket(socket.AF_UNIX, fileno=PARCEL) as parcel:
        _, control, _, _ = parcel.recvmsg(1, socket.CMSG_SPACE(8), socket.MSG_CMSG_CLOEXEC)
    link, file = array.array("i", control[0][2])
    dossier = mmap.mmap(file, 0)
    os.close(file)

    def leave_last_words(words: "dict[str, Any]") -> None:
        text = json.dumps(words, ensure_ascii=False).encode(errors="replace")
        dossier[LAST_WORDS : LAST_WORDS + len(text)] = text
        struct.pack_into("<I", dossier, LAST_WORDS_BYTES, len(text))

    if sys.hexversion < 0x030A0000:
        version = sys.version.split()[0]
        leave_last_words({"thrown": {"message": f"{sys.executable} is Python {version}, and ringlane needs 3.10"}})
        sys.exit(1)

    # Under -I or -P, Python has not put it there.
    if sys.path[0] != os.path.dirname(__file__):
        sys.path.insert(0, os.path.dirname(__file__))
    from ringlane._worker import run

    run(socket.socket(fileno=link), dossier, leave_last_words)


if __name__ == "__main__":
    main()
