"""Trains a small network from tar shards at a URL, stops in mid-epoch, and resumes.

With no URL it writes a few shards and serves them on loopback, so it needs no account.
"""

import argparse
import contextlib
import http.server
import io
import re
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

import feedline
from feedline import decode, ops, sources

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "url", nargs="?", help="such as s3://bucket/train; a record has an image and cls"
)
parser.add_argument("--classes", type=int, default=4)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--stop", type=int, default=20, help="the step at which to save and start anew")
arguments = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


def make_shard(number: int) -> bytes:
    """Noisy pictures, whose tint gives their class."""
    tints = np.random.default_rng(99).integers(0, 128, (arguments.classes, 3))
    draws, stored = np.random.default_rng(number), io.BytesIO()
    with tarfile.open(fileobj=stored, mode="w") as shard:
        for key, label in enumerate(draws.integers(0, arguments.classes, 128)):
            pixels, jpeg = tints[label] + draws.integers(0, 128, (48, 48, 3)), io.BytesIO()
            Image.fromarray(pixels.astype(np.uint8)).save(jpeg, "JPEG")
            for extension, content in {"jpg": jpeg.getvalue(), "cls": b"%d" % label}.items():
                member = tarfile.TarInfo(f"{number}-{key}.{extension}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    return stored.getvalue()


@contextlib.contextmanager
def own_shards() -> Iterator[str]:
    """Python's own file server ignores Range, so each block would cost a whole shard."""
    shards = {f"/train-{number}.tar": make_shard(number) for number in range(4)}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if (shard := shards.get(self.path)) is None:
                self.send_error(404)
                return
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            start = int(wanted[1]) if wanted else 0
            part = shard[start : int(wanted[2]) + 1 if wanted and wanted[2] else None]
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(shard)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(part if self.command == "GET" else b"")

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, *_: Any) -> None:
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128  # Many requests come at once.

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/train-{{0..3}}.tar"
        server.shutdown()


def train(url: str, checkpoint: Path, stop: int | None) -> None:
    """One life of a job. It goes on from the checkpoint, if there is one."""
    steps = [ops.RandomResizedCrop(32), ops.RandomHorizontalFlip(), ops.Normalize(0.5, 0.25)]
    fields = {
        "image": decode.Image("jpg;jpeg;png", steps, layout="CHW"),
        "label": decode.Int("cls"),
    }
    shards = sources.Tar(url, fields)

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 4, stride=4), nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16 * 8 * 8, arguments.classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    with feedline.Loader(shards, batch_size=32, shuffle=True, device=device) as loader:
        parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
        step = 0
        if checkpoint.exists():
            saved = torch.load(checkpoint)
            step = saved["step"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            print(f"resumed at step {step}")

        for _ in range(loader.state_dict()["epoch"], arguments.epochs):
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                step += 1
                if step % 8 == 1:
                    print(f"step {step}: loss {loss.item():.4f}")
                if step == stop:
                    states = {name: part.state_dict() for name, part in parts.items()}
                    torch.save({"step": step, **states}, checkpoint)
                    return
        print(loader.report())


with contextlib.ExitStack() as stack:
    url = arguments.url or stack.enter_context(own_shards())
    checkpoint = Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint.pt")
    train(url, checkpoint, arguments.stop)
    if checkpoint.exists():
        train(url, checkpoint, None)
