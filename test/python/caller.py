"""Python calls, and Node answers. calling.test.js runs each `check_` function in a process of its own."""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from handlers import file_behind, setup

import ringlane

MIB = 1 << 20


def raises(code, text, action, *args, **options):
    try:
        action(*args, **options)
    except ringlane.RinglaneError as error:
        assert error.code == code and text in str(error), repr(error)
        return error
    raise AssertionError(f"{action} did not raise {code}")


def until(condition):
    while not condition():
        time.sleep(0.005)


def events(peer):
    return json.loads(peer.call("events"))


def check_calls_carry_any_buffer_of_any_size(runtime, peer):
    import numpy

    for size in (0, 1, 65536, 65537, 9 * MIB + 3):
        data = os.urandom(size)
        assert peer.call("echo", data) == data
    assert peer.call("echo", "é") == "é".encode() and peer.call("echo") == b""
    grid = numpy.arange(12, dtype=">f4").reshape(3, 4)
    for array in (grid, grid.T, grid[:0], grid.astype("f2")):
        assert peer.call("echo", array) == array.tobytes()
    for bad in (7, [b""], numpy.array([object()])):
        raises("ERR_INVALID_ARGUMENT", "data must be bytes", peer.call, "echo", bad)


def check_meta_and_deadlines_reach_the_handler(runtime, peer):
    seen = json.loads(peer.call("context", meta={"trace": "é😀"}, timeout=30))
    assert seen["meta"] == {"trace": "é😀"} and 20_000 < seen["left"] < 31_000
    assert raises("ERR_TIMEOUT", "'wait'", peer.call, "wait", timeout=0.3).may_have_run
    until(lambda: events(peer) == ["ERR_TIMEOUT"])
    assert peer.call("echo", "late", timeout=float("inf")) == b"late"
    for options in ({"timeout": -1}, {"timeout": "1"}, {"meta": {"a": 1}}, {"meta": {"a": "x" * 9000}}):
        raises("ERR_INVALID_ARGUMENT", next(iter(options)), peer.call, "echo", **options)


def check_an_error_has_its_code_details_and_causes(runtime, peer):
    error = raises("ERR_REMOTE", "no room", peer.call, "fail")
    assert (error.remote_name, error.remote_code, error.details) == ("RangeError", "NO_ROOM", {"rooms": [1, "é"]})
    assert [each.remote_name for each in error.__cause__.errors] == ["TypeError", None]
    assert error.__cause__.errors[1].details == 7 and error.may_have_run
    for index in range(1100):
        assert raises("ERR_NO_HANDLER", "unknown", peer.call, f"unknown {index}").may_have_run is False


def check_streams_end_fail_and_are_cancelled(runtime, peer):
    assert [int(item) for item in peer.call_stream("count", "5000")] == list(range(5000))
    assert list(peer.call_stream("echo", "whole")) == [b"whole"] and list(peer.call_stream("echo")) == []
    items = peer.call_stream("break off")
    assert next(items) == b"first"
    raises("ERR_REMOTE", "second", next, items)
    for _ in peer.call_stream("count", "1e9"):
        break
    until(lambda: events(peer) == ["counted"] * 2)
    with peer.call_stream("count", "1e9") as items:
        next(items)
    until(lambda: events(peer) == ["counted"] * 3)
    raises("ERR_TIMEOUT", "'count'", list, peer.call_stream("count", "1e9", timeout=0.1))
    many = [peer.call_stream("count", "2") for _ in range(1500)]
    assert {tuple(items) for items in many} == {(b"0", b"1")}


def check_coroutines_call_at_once_and_are_cancelled(runtime, peer):
    async def main():
        texts = [b"%d" % index for index in range(3000)]
        assert await asyncio.gather(*(peer.call_async("echo", text) for text in texts)) == texts
        assert [item async for item in peer.call_stream("count", "3")] == [b"0", b"1", b"2"]
        task = asyncio.create_task(peer.call_async("wait"))
        await asyncio.sleep(0.3)
        task.cancel()
        [late] = await asyncio.gather(peer.call_async("wait", timeout=0.3), return_exceptions=True)
        assert late.code == "ERR_TIMEOUT"

    asyncio.run(main())
    until(lambda: events(peer) == ["counted", "AbortError", "ERR_TIMEOUT"])


def check_an_interrupt_cancels_its_call_alone(runtime, peer):
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    try:
        peer.call("wait")
    except KeyboardInterrupt:
        until(lambda: events(peer) == ["AbortError"])
    else:
        raise AssertionError("it was not interrupted")


def check_no_signal_makes_a_message_repeat_or_go_missing(runtime, peer):
    def interrupt(*_):
        raise KeyboardInterrupt

    for turn in range(60):
        with suppress(KeyboardInterrupt if turn % 2 else ringlane.RinglaneError), ringlane.Runtime() as own:
            other = own.connect(sys.argv[2])
            other.call("check order")
            signal.signal(signal.SIGALRM, interrupt if turn % 2 else lambda *_, own=own: own.close())
            signal.setitimer(signal.ITIMER_REAL, 0.003 + turn * 0.00007)
            for tag in range(10**9):
                other.send(b"", tag=tag)
    until(lambda: len(events(peer)) == 60)
    assert set(events(peer)) == {"in order"}


def check_a_signal_handler_may_close_what_its_thread_waits_for(runtime, peer):
    signal.signal(signal.SIGALRM, lambda *_: runtime.close())
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    raises("ERR_CLOSED", "closed here", peer.recv)


def check_a_lock_that_an_interrupt_left_held_is_taken_back(runtime, peer):
    runtime._progress.lock.acquire()
    assert peer.call("echo", "free") == b"free"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(peer.call, "echo", "for all").result() == b"for all"


def check_a_call_behind_a_large_message_leaves(runtime, peer):
    for turn in range(500):
        peer.send(bytes(1_300_000 + turn % 7 * 100_000))
        peer.call("receive")


def check_threads_share_a_stream(runtime, peer):
    items = peer.call_stream("count", "3000")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(int(item) for part in pool.map(list, [items] * 4) for item in part) == list(range(3000))


def check_coroutines_are_served_though_no_thread_waits(runtime, peer):
    @runtime.handle("upper")
    async def upper(data, context):
        return data.upper()

    class Letters:
        async def __call__(self, data, context):
            return iter("ab")

    runtime.handle("letters", Letters())
    assert asyncio.run(peer.call_async("relay", "upper")) == b"BACK"
    assert asyncio.run(peer.call_async("relay stream", "letters")) == b"a,b"
    assert asyncio.run(peer.call_async("relay stream", "unknown")) == b"ERR_NO_HANDLER"


def check_a_server_that_never_accepts_is_not_filled_by_visitors(runtime, peer):
    logging.disable()
    with ringlane.Runtime(max_peers=20) as server:
        server.handle("echo", lambda data, context: data)
        listener = server.listen()
        for tag in range(140):
            with runtime.connect(listener.address) as visitor:
                visitor.send(b"", tag=tag)
        # The latest 128 are kept, and perhaps one that is still closing.
        assert listener.accept().recv().tag in (11, 12)


def check_threads_share_a_peer(runtime, peer):
    def work(index):
        data = os.urandom(index * 977 % 200_000)
        return peer.call("echo", data) == data

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(1000)))


def check_a_thread_that_waits_runs_handlers(runtime, peer):
    runtime.handle("upper", lambda data, context: data.upper())
    assert peer.call("relay", "upper") == b"BACK"


def check_typed_services_take_json(runtime, peer):
    import numpy

    assert peer.call("users.get", numpy.int32(7), codec="json") == {"id": 7}
    assert list(peer.call_stream("users.list", 2, codec="json")) == [{"id": 0}, {"id": 1}]
    raises("ERR_CODEC", "cannot encode", peer.call, "users.get", float("nan"), codec="json")
    raises("ERR_CODEC", "default codec", peer.call, "cloned.get", 1, codec="json")


def check_messages_keep_their_order_and_tags(runtime, peer):
    peer.call("mirror")
    reused = bytearray(100_000)
    for tag in range(60):
        reused[:1] = [tag]
        peer.send(reused, tag=tag)
    peer.flush()
    # It lies behind more than a window of others.
    assert peer.recv(tag=59).data[0] == 59
    assert [(tag, data[0]) for data, tag in (peer.recv() for _ in range(59))] == [(tag, tag) for tag in range(59)]
    raises("ERR_TIMEOUT", "recv waited", peer.recv, timeout=0.01)
    raises("ERR_INVALID_ARGUMENT", "tag", peer.send, b"", tag=-1)


def check_a_send_waits_for_its_reader(runtime, peer):
    peer.send(bytes(5 * MIB))
    raises("ERR_TIMEOUT", "nothing was sent", peer.send, b"lost", timeout=0.05)
    raises("ERR_MESSAGE_TOO_LARGE", "268435456", peer.send, memoryview(bytes(257 * MIB)))
    peer.call("mirror")
    peer.send(b"kept")
    assert [len(peer.recv().data) for _ in range(2)] == [5 * MIB, 4]


def check_loans_go_and_come_back_by_reference(runtime, peer):
    import numpy

    files = set()
    for number in range(50):
        frame = peer.loan(numpy.prod([4, MIB]), timeout=numpy.float32(30))
        numpy.frombuffer(frame, numpy.uint8)[:] = number
        files.add(file := file_behind(frame))
        reply = peer.call("invert", frame, borrow=True)
        assert reply[0] == reply[-1] == 255 - number and len(reply) == 4 * MIB
        if peer.shares_memory:
            assert file_behind(reply) == file != "0"
            raises("ERR_INVALID_ARGUMENT", "has been sent", peer.send, frame)
    assert len(files) <= 3
    for number, item in enumerate(peer.call_stream("frames", "300", borrow=True)):
        assert item[-1] == number % 256 and (file_behind(item) != "0") == peer.shares_memory


def check_an_array_that_outlives_its_loan_keeps_its_bytes(runtime, peer):
    import numpy

    arrays = []
    for number in range(5):
        arrays.append(numpy.frombuffer(frame := peer.loan(MIB), numpy.uint8))
        arrays[-1][:] = number
        assert peer.call("invert", frame) == bytes([255 - number]) * MIB
    runtime.close()
    del frame
    gc.collect()
    assert [set(array) for array in arrays] == [{number} for number in range(5)]


def check_loans_wait_only_for_those_that_the_peer_holds(runtime, peer):
    held = [peer.loan(200 * MIB) for _ in range(2)]
    peer.send(held.pop())
    if peer.shares_memory:
        raises("ERR_TIMEOUT", "max_loan_bytes", peer.loan, 200 * MIB, timeout=0.01)
    peer.call("release")
    assert len(peer.loan(200 * MIB)) == 200 * MIB


def check_a_loan_that_a_forked_child_has_goes_as_a_copy(runtime, peer):
    warnings.simplefilter("ignore", DeprecationWarning)
    frame = peer.loan(MIB)
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        os.read(reader, 1)
        os._exit(frame[0])
    assert peer.call("invert", frame)[0] == 255
    os.write(writer, b".")
    assert os.waitpid(pid, 0)[1] == 0


def check_what_it_lacks_is_refused_by_name(runtime, peer):
    for owner, name, text in [
        (peer, "subscribe", "topics"),
        (peer, "attach", "remote memory"),
        (runtime, "join", "groups"),
    ]:
        raises("ERR_UNSUPPORTED", text, getattr, owner, name)
        assert not hasattr(owner, name)
    raises("ERR_UNSUPPORTED", "'clone'", peer.call, "echo", codec="clone")
    raises("ERR_INVALID_OPTION", "'threads'", ringlane.Runtime, threads=2)
    raises("ERR_UNSUPPORTED", "TLS", ringlane.Runtime(tls={"ca": ""}).listen)


def check_a_close_at_either_end_leaves_what_has_arrived(runtime, peer):
    peer.call("send and close", "100")
    until(lambda: peer.closed)
    assert [message.tag for message in peer] == list(range(100))
    assert raises("ERR_PEER_CLOSED", "closed", peer.call, "echo").may_have_run is False
    other = runtime.connect(sys.argv[2])
    other.close()
    raises("ERR_CLOSED", "closed here", other.send, b"")


def check_a_peer_that_goes_away_fails_all_that_waits(runtime, peer):
    items = peer.call_stream("wait")
    assert raises("ERR_PEER_LOST", "lost the peer", peer.call, "destroy").may_have_run
    for action in (lambda: next(items), peer.recv, lambda: list(peer), lambda: peer.send(b""), lambda: peer.loan(1)):
        raises("ERR_PEER_LOST", "lost the peer", action)


def check_python_talks_to_python_and_leaves_nothing_behind(runtime, peer):
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    before = held()
    for _ in range(10):
        with ringlane.Runtime(name="server") as server, ringlane.Runtime() as client:
            setup(server, None)
            listener = server.listen("localhost:0")
            threading.Thread(target=server.serve_forever).start()
            other = client.connect(listener.address)
            assert (other.name, other.pid, other.transport) == ("server", os.getpid(), "unix")
            assert other.call("async echo", b"hello") == b"hello"
            assert len(other.call("return", other.loan(MIB), borrow=True)) == MIB
            other.send(b"last", tag=3)
            other.close()
            assert list(listener.accept()) == [(b"last", 3)]
    until(lambda: held() <= before)


if __name__ == "__main__":
    with ringlane.Runtime() as runtime:
        peer = runtime.connect(sys.argv[2])
        assert peer.transport == sys.argv[3]
        globals()[sys.argv[1]](runtime, peer)
