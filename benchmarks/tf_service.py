"""Runs the photos through tf.data service, with its servers in a second process.

They listen on every address, so this must be run in a network namespace of its own.
"""

import argparse
import socket
import subprocess
import sys
from pathlib import Path

import tensorflow as tf

import turns
from recipes import tf_batches, tf_epoch, tf_normalizer

_PORT = 5050


def serve() -> None:
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer(service.DispatcherConfig(port=_PORT))
    worker = service.WorkerServer(service.WorkerConfig(f"localhost:{_PORT}"))
    sys.stdin.read()
    del worker, dispatcher


def load(root: Path) -> None:
    """As feedline does, it sends uint8 and normalises on arrival.

    Left to tune itself, it would make several epochs ahead between its turns.
    """
    distribute = tf.data.experimental.service.distribute(
        "parallel_epochs", f"grpc://localhost:{_PORT}", compression=None, max_outstanding_requests=4
    )
    normalize = tf_normalizer()
    batches = tf_batches(root, normalize=False).prefetch(4).apply(distribute)
    batches = batches.map(lambda images, labels: (normalize(tf.cast(images, "float32")), labels))
    epoch = tf_epoch(root, batches)
    turns.play(lambda: sum(epoch()), lambda: sum(epoch()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--serve", action="store_true")
    arguments = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("this host has a network; run it through ./dev bench")
    if arguments.serve:
        return serve()
    command = [sys.executable, *sys.argv, "--serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=sys.stderr) as servers:
        load(arguments.root)
        servers.kill()
    return None


if __name__ == "__main__":
    main()
