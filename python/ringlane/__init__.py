"""Python as a ringlane peer: calls, messages and loans, with the Node.js processes of this host."""

from ._errors import RinglaneError
from ._invocation import Context
from ._listener import Listener
from ._messages import Message
from ._outgoing import Items
from ._peer import Peer
from ._runtime import Runtime
from ._worker import Worker

__all__ = ["Context", "Items", "Listener", "Message", "Peer", "RinglaneError", "Runtime", "Worker"]
