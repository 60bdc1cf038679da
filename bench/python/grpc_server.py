"""grpcio's echo server, with 'threads' or 'asyncio'. Bytes stay as they are, so no time goes to protobuf."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc  # type: ignore[import-not-found, import-untyped, unused-ignore]

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_channelz", 0)]


async def echo(data: bytes, context: object) -> bytes:
    return data


def prepare(server: Any, handler: object) -> Any:
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(handler)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench.Echo", methods)])
    server.add_insecure_port(sys.argv[1])
    return server


async def serve_with_asyncio() -> None:
    server = prepare(grpc.aio.server(options=OPTIONS), echo)
    await server.start()
    print(sys.argv[1], flush=True)
    await server.wait_for_termination()


if sys.argv[2] == "asyncio":
    asyncio.run(serve_with_asyncio())
else:
    server = prepare(grpc.server(ThreadPoolExecutor(1), options=OPTIONS), lambda data, context: data)
    server.start()
    print(sys.argv[1], flush=True)
    server.wait_for_termination()
