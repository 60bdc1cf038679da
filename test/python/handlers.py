"""What the tests call: as a worker's module, or by itself with an address and the runtime's options in JSON."""

import asyncio
import contextlib
import contextvars
import ctypes
import json
import multiprocessing
import os
import signal
import sys
import threading
import time

import ringlane

events = []
kept = []
variable = contextvars.ContextVar("variable", default="unset")


class RefusedError(Exception):
    code = "NO_ROOM"
    details = {"rooms": [1, 2], "é": None}  # noqa: RUF012


def file_behind(data):
    """The inode of the file that holds these bytes."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(data))
    with open("/proc/self/maps") as maps:
        for fields in map(str.split, maps):
            start, end = (int(edge, 16) for edge in fields[0].split("-"))
            if start <= address < end:
                return fields[4]


def add_calls(handle):
    handle("echo", lambda data, context: data)
    handle("nothing", lambda data, context: None)
    handle("list", lambda data, context: [1])
    handle("zeros", lambda data, context: bytes(int(data)))
    handle("events", lambda data, context: json.dumps(events))
    handle("pid", lambda data, context: str(os.getpid()))
    handle("thread", lambda data, context: threading.current_thread().name)
    handle("sleep", lambda data, context: events.append("slept") or time.sleep(float(data)) or str(os.getpid()))
    handle("exit", lambda data, context: sys.exit(3))
    handle("crash", lambda data, context: ctypes.string_at(0))
    handle("print", lambda data, context: print(data.decode()))
    handle("relay", lambda data, context: context.peer.call(data.decode()))
    handle("users.get", lambda id, context: {"id": id, "name": context.meta.get("name")}, codec="json")
    handle("users.list", lambda query, context: ({"id": id} for id in range(query["count"])), codec="json")
    handle("users.bad", lambda query, context: {1, 2}, codec="json")

    @handle("context")
    def describe(data, context):
        left = context.deadline and context.deadline - time.time()
        peer = context.peer
        return json.dumps({"meta": dict(context.meta), "left": left, "peer": [peer.name, peer.uid, peer.pid]})

    @handle("variable")
    def swap(data, context):
        before = variable.get()
        variable.set(data.decode())
        return before

    @handle("fail")
    def fail(data, context):
        try:
            open("/no such file")  # noqa: SIM115
        except OSError as cause:
            raise RefusedError(data.decode() or "no room") from cause

    @handle("fail deeply")
    def fail_deeply(data, context):
        error = None
        for _ in range(200):
            error, cause = ValueError("\0😀" * 5000), error
            error.__cause__ = cause
        raise error

    @handle("cancelled")
    def cancelled(data, context):
        raise asyncio.CancelledError

    @handle("terminate a child")
    def terminate(data, context):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        child.start()
        child.terminate()
        child.join()
        return str(child.exitcode)

    @handle("hold the GIL")
    def hold(data, context):
        ctypes.PyDLL(None).usleep(int(data) * 1000)

    @handle("watch")
    def watch(data, context):
        events.append("watching")
        while not context.cancelled:
            sum(range(1000))
        events.append("cancelled")

    @handle("wait")
    def wait(data, context):
        events.append("waiting")
        events.append(f"woken {context.wait()}")

    @handle("down")
    def down(data, context):
        return context.peer.call("down", str(int(data) - 1)) + b"p" if int(data) else b""

    @handle("fork")
    def fork(data, context):
        if (pid := os.fork()) == 0:
            time.sleep(20)
            os._exit(0)
        return str(pid)


def add_streams_and_coroutines(handle):
    @handle("count")
    def count(data, context):
        number, reused = 0, bytearray(8)
        try:
            for number in range(int(data)):
                reused[:] = b"%8d" % number
                yield reused
        finally:
            events.append(f"counted {number}")

    @handle("chunks")
    def chunks(data, context):
        for number in range(int(data)):
            events[:] = [number]
            yield bytes(100_000)

    @handle("ask and yield")
    def ask(data, context):
        frame = context.peer.loan(100 << 20)
        yield context.peer.call("down", "0") + frame[:1]

    @handle("break off")
    def break_off(data, context):
        yield "first"
        raise KeyError("second")

    @handle("async echo")
    async def echo(data, context):
        await asyncio.sleep(0)
        return data

    @handle("async fail")
    async def fail(data, context):
        raise RefusedError("no room")

    @handle("async wait")
    async def wait(data, context):
        events.append("waiting")
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.02)
            events.append(f"woken {context.cancelled}")

    @handle("async count")
    async def count_async(data, context):
        try:
            for number in range(int(data)):
                yield "%8d" % number  # noqa: UP031
        finally:
            events.append("counted")

    @handle("async down")
    async def down(data, context):
        return await context.peer.call_async("down", str(int(data) - 1)) + b"p" if int(data) else b""

    @handle("async block")
    async def block(data, context):
        return context.peer.call("down", "1")

    arrived = []

    @handle("meet")
    async def meet(data, context):
        arrived.append(None)
        while len(arrived) < int(data):
            await asyncio.sleep(0.001)

    @handle("alone", concurrency=1)
    async def alone(data, context):
        arrived.append(None)
        await asyncio.sleep(0.002)
        return str(len(arrived) + (arrived.pop() or 0))


def add_loans(handle):
    def array_of(data):
        import numpy

        return numpy.frombuffer(data, numpy.uint8)

    handle("return", lambda data, context: data, borrow=True)
    handle("file", lambda data, context: file_behind(data), borrow=True)
    handle("kept", lambda data, context: json.dumps([sorted(set(bytes(each))) for each in kept]))
    handle("drop", lambda data, context: kept.clear())

    @handle("invert", borrow=True)
    def invert(data, context):
        pixels = array_of(data)
        pixels ^= 255
        return data

    @handle("async invert", borrow=True)
    async def invert_async(data, context):
        await asyncio.sleep(0)
        return invert(data, context)

    @handle("keep", borrow=True)
    def keep(data, context):
        import numpy

        ways = {
            "array": lambda: array_of(data)[1:],
            "ndarray": lambda: numpy.ndarray(len(data), numpy.uint8, data),
            "view": lambda: data,
            "slice": lambda: data[1:],
        }
        kept.append(ways[context.meta["as"]]())
        if context.meta["next"] == "raise":
            raise ValueError("kept")
        return data if context.meta["next"] == "return" else None

    @handle("read later", borrow=True)
    def read_later(data, context):
        def read(pixels, pipe):
            if pipe.poll(20):
                pipe.send(sorted(set(pixels.tolist())))

        near, far = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=read, args=(array_of(data), far), daemon=True).start()
        children.append(near)
        return data

    children = []
    handle("read now", lambda data, context: json.dumps([each.send(None) or each.recv() for each in children]))

    @handle("scribble")
    def scribble(data, context):
        for each in kept:
            array_of(each)[:] = 99

    @handle("frames")
    def frames(data, context):
        for number in range(int(data)):
            frame = context.peer.loan(1 << 20)
            array_of(frame)[:] = number
            events.append(file_behind(frame))
            yield frame


def add_messages(handle):
    @handle("mirror")
    def mirror(data, context):
        def send_back():
            with contextlib.suppress(ringlane.RinglaneError):
                for message in context.peer:
                    context.peer.send(message.data, tag=message.tag)

        threading.Thread(target=send_back, daemon=True).start()

    @handle("send tags")
    def send_tags(data, context):
        def send():
            for tag in (1, 2):
                context.peer.send(bytes(int(data)), tag=tag)

        threading.Thread(target=send, daemon=True).start()


def setup(runtime, worker):
    for add in (add_calls, add_streams_and_coroutines, add_loans, add_messages):
        add(runtime.handle)
    runtime.handle("worker", lambda data, context: json.dumps([worker.index, worker.data, sys.executable]))
    runtime.handle("close", lambda data, context: runtime.close())


if __name__ == "__main__":
    with ringlane.Runtime(**json.loads(sys.argv[2])) as runtime:
        setup(runtime, None)
        signal.signal(signal.SIGTERM, lambda *_: runtime.close())
        print(runtime.listen(sys.argv[1]).address)
        runtime.serve_forever()
