"""Serves a folder over S3 and HTTP from a process of its own, and says what that has cost."""

import contextlib
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

SERVERS = "sendfile", "minio"


class Usage(NamedTuple):
    sent_bytes: int
    cpu_seconds: float


@contextlib.contextmanager
def serving(folder: Path, server: str, latency: float) -> Iterator[None]:
    """Meanwhile the functions below work, here and in child processes."""
    command = [sys.executable, __file__, str(folder), server, str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        os.environ.update(json.loads(process.stdout.readline() or sys.exit("the server failed")))
        yield


def s3_url(path: str) -> str:
    return f"s3://{os.environ['BENCH_BUCKET']}/{path}"


def http_url(path: str) -> str:
    return f"{os.environ['AWS_ENDPOINT_URL']}/{os.environ['BENCH_BUCKET']}/{path}"


def usage() -> Usage:
    with socket.create_connection(("127.0.0.1", int(os.environ["BENCH_USAGE_PORT"]))) as link:
        return Usage(*json.loads(link.recv(1000)))


def _serve(stack: contextlib.ExitStack, folder: Path, server: str, latency: float) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
    # They have no types.
    minio, proxy, web = map(importlib.import_module, ("store_s3", "store_proxy", "store_web"))
    processes = [psutil.Process()]
    if server == "minio":
        s3 = stack.enter_context(minio.open_s3(stack.enter_context(tempfile.TemporaryDirectory())))
        bucket = s3.upload(folder).removeprefix("s3://")
        # Some peers read plain HTTP.
        rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"]}
        rules = [{**rule, "Resource": [f"arn:aws:s3:::{bucket}/*"]}]
        policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
        s3.client.put_bucket_policy(Bucket=bucket, Policy=policy)
        front = stack.enter_context(proxy.Proxy(s3.address, latency))
        processes.append(psutil.Process(s3.pid))
    else:
        bucket, front = folder.name, stack.enter_context(web.open_web(folder.parent, latency))
    listener = socket.create_server(("127.0.0.1", 0))

    def tell_usage() -> None:
        while True:
            with listener.accept()[0] as link:
                seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
                link.sendall(json.dumps(Usage(front.body_bytes(), seconds)).encode())

    threading.Thread(target=tell_usage, daemon=True).start()
    own = {"BENCH_BUCKET": bucket, "BENCH_USAGE_PORT": str(listener.getsockname()[1])}
    print(json.dumps(minio.s3_variables(front.endpoint) | own), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        _serve(stack, Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
