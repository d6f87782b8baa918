"""A real S3 server for tests."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hosts import _enter
from processes import eventually

KEY, SECRET, REGION = "feedline-test-key", "feedline-test-secret", "us-east-1"

needs_minio = pytest.mark.skipif(
    not shutil.which("minio"), reason="needs MinIO, since moto's server checks no keys"
)


class Address(tuple):
    """A host and a port, in the network namespace of the thread that made this."""

    def __init__(self, _):
        self._namespace = os.readlink("/proc/thread-self/ns/net")
        self._handle = open("/proc/thread-self/ns/net")  # noqa: SIM115

    def __del__(self):
        self._handle.close()

    def __reduce__(self):
        return tuple, (tuple(self),)

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread to where the address can be reached."""
        if os.readlink("/proc/thread-self/ns/net") == self._namespace:
            yield
            return
        with open("/proc/thread-self/ns/net") as home:
            _enter(self._handle)
            try:
                yield
            finally:
                _enter(home)


def s3_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
        "NO_PROXY": "*",
    }


class S3:
    """On another host of a test's own, use `client` within `address.entered()`."""

    key, secret = KEY, SECRET

    def __init__(self, address, pid):
        import boto3
        import botocore.config

        self.address, self.pid = address, pid
        self.endpoint = "http://{}:{}".format(*address)
        config = botocore.config.Config(proxies={}, defaults_mode="legacy")
        session = boto3.Session(KEY, SECRET, region_name=REGION)
        self.client = session.client("s3", endpoint_url=self.endpoint, config=config)
        self._numbers = itertools.count()

    def bucket(self):
        name = f"bucket-{next(self._numbers)}"
        with self.address.entered():
            self.client.create_bucket(Bucket=name)
        return name

    def upload(self, folder):
        bucket = self.bucket()

        def put(path):
            key = path.relative_to(folder).as_posix()
            self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())

        with self.address.entered(), ThreadPoolExecutor(4) as threads:
            list(threads.map(put, filter(Path.is_file, Path(folder).rglob("*"))))
        return f"s3://{bucket}"

    def variables(self, endpoint=None):
        return s3_variables(endpoint or self.endpoint)


@contextlib.contextmanager
def open_s3(folder, host="127.0.0.1"):
    """MinIO, or else moto's server. It dies with the thread that opened it."""
    folder = Path(folder)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    with socket.create_server((host, 0)) as trial:
        address = Address(trial.getsockname())
    if shutil.which("minio"):
        command = ["minio", "server", "--quiet", f"--address={host}:{address[1]}", folder / "data"]
    else:
        command = [sys.executable, "-m", "moto.server", f"--host={host}", f"--port={address[1]}"]
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
        "MINIO_API_ODIRECT": "off",
        "MINIO_CI_CD": "on",  # Or it sets gigabytes aside for buffers.
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    log = folder / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )

    def is_ready():
        assert server.poll() is None, log.read_text()
        with contextlib.suppress(OSError), socket.create_connection(address, 10) as connection:
            connection.sendall(
                b"GET /minio/health/cluster HTTP/1.0\r\nHost: %b\r\n\r\n" % host.encode()
            )
            return connection.recv(12)[9:] in (b"200", b"404")
        return False

    try:
        store = S3(address, server.pid)
        eventually(is_ready)
        yield store
    finally:
        server.kill()
        server.wait()


_S3 = pytest.StashKey()


@pytest.fixture(scope="session")
def s3(pytestconfig, tmp_path_factory):
    # pytest makes this fixture again for each file that imports it.
    if _S3 not in pytestconfig.stash:
        stack = contextlib.ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_S3] = stack.enter_context(open_s3(tmp_path_factory.mktemp("s3")))
    return pytestconfig.stash[_S3]
