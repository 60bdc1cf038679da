"""A worker's module, or with an address a sidecar."""

import sys

import ringlane


def bump(data: memoryview, context: ringlane.Context) -> memoryview:
    data[0] += 1
    data[-1] += 1
    return data


def setup(runtime: ringlane.Runtime, worker: ringlane.Worker | None) -> None:
    runtime.handle("echo", lambda data, context: data)
    runtime.handle("bump", bump, borrow=True)


if __name__ == "__main__":
    with ringlane.Runtime() as runtime:
        setup(runtime, None)
        print(runtime.listen(sys.argv[1]).address, flush=True)
        runtime.serve_forever()
