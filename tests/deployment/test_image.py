"""The chart's pods, run from the image."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline
import image
from chart import ROOT, pod, render, run
from feedline import sources
from hosts import Site, needs_namespaces
from pictures import as_bytes, epoch, numbered, write_folder
from processes import eventually, helpers
from store_s3 import s3_variables
from store_web import open_web
from toys import Calls, hold

pytestmark = [
    needs_namespaces,
    pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root"),
    pytest.mark.timeout(2400),
]


@pytest.fixture(scope="module")
def built():
    with contextlib.ExitStack() as stack:
        yield image.Unpacked(stack, image.current())


class Release:
    """While it is open, this thread is on a trainer's host."""

    def __init__(self, stack, built, folder):
        self._stack, self._image, self._folder = stack, built, folder
        # The workers' user must be able to reach it, at the same path.
        self.data = Path(tempfile.mkdtemp(prefix="feedline-data-", dir="/var/tmp"))
        stack.callback(shutil.rmtree, self.data)
        self.data.chmod(0o777)
        worker = {
            "resources": {"limits": {"cpu": "1500m"}},
            "env": [{"name": "REGION", "value": "north"}],
            "volumes": [{"name": "data", "hostPath": {"path": str(self.data)}}],
            "volumeMounts": [{"name": "data", "mountPath": str(self.data)}],
        }
        self._worker = worker
        self.configure()
        self._site = Site(stack)
        self._broker_host = self._site.add_host()
        self.address = f"tcp://{self._broker_host.ip}:7450"
        self.key_file = folder / "broker/feedline-key/key"
        self.trainer_host = self._site.add_host()
        stack.enter_context(self.trainer_host.entered())

    def configure(self, **worker):
        self._objects = render({"worker": self._worker | worker})

    def start(self, role, resolves=True):
        host = self._broker_host if role == "broker" else self._site.add_host()
        name = f"{self._broker_host.ip} pool-feedline-broker.ml.svc" if resolves else ""
        spec = pod(self._objects, role)["spec"]
        started = image.Pod(self._image, spec, host, self._folder / role, self._objects, name)
        self._stack.callback(started.end)
        return started


@pytest.fixture
def release(built, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        release = Release(stack, built, tmp_path)
        monkeypatch.setenv("FEEDLINE_KEY_FILE", str(release.key_file))
        yield release


def test_it_is_not_root_and_has_no_cuda_compiler_or_source(built):
    assert built.config["User"] == "10001:10001"
    names = {name for _, _, files in os.walk(built.root) for name in files}
    assert "feedline-worker" in names
    assert not names & {"feedline-cuda.so", "nvcc", "g++", "cmake", "broker_core.cpp"}


def test_the_probes_tell_the_truth(release):
    worker = release.start("worker")
    eventually(lambda: worker.probe("startup") == 200)
    assert (worker.probe("liveness"), worker.probe("readiness")) == (200, 503)
    broker = release.start("broker")
    eventually(lambda: broker.probe("readiness") == worker.probe("readiness") == 200)
    assert (broker.probe("startup"), broker.probe("liveness")) == (200, 200)
    broker.first_process().terminate()
    assert broker.wait(30) == 0
    eventually(lambda: worker.probe("readiness") == 503)
    assert worker.probe("liveness") == 200


def test_they_serve_a_trainer_and_a_worker_drains(release):
    release.start("broker")
    worker = release.start("worker")
    eventually(lambda: worker.probe("readiness") == 200)
    assert "with 2 executor(s)" in worker.log()
    source = numbered(write_folder(release.data, 24))
    with feedline.Loader(source, 8, broker=release.address) as loader:
        assert as_bytes(loader) == epoch(source)

    marker = release.data / "running"

    def sample(_):
        hold(marker)
        return os.getuid(), os.getppid(), os.environ["REGION"], os.access("/opt", os.W_OK)

    with feedline.Loader(Calls(sample, 1), None, broker=release.address) as loader:
        batches = iter(loader)
        eventually(marker.exists)
        worker.first_process().terminate()
        eventually(lambda: worker.probe("readiness") == 503)
        marker.unlink()
        assert worker.wait(30) == 0
        assert list(batches) == [(10001, 1, "north", False)]
    assert not helpers("executor")


def test_a_worker_reads_parquet_from_s3_into_its_cache(built, tmp_path, monkeypatch):
    (tmp_path / "bucket").mkdir()
    pq.write_table(pa.table({"number": range(64)}), tmp_path / "bucket/0.parquet", 16)
    with contextlib.ExitStack() as stack:
        release = Release(stack, built, tmp_path)
        web = stack.enter_context(open_web(tmp_path, host=release.trainer_host.ip))
        variables = s3_variables(web.endpoint)
        cache = release.data / "cache"
        env = [{"name": name, "value": value} for name, value in variables.items()]
        release.configure(env=env, cache={"type": "emptyDir", "mountPath": str(cache)})
        for name, value in {**variables, "FEEDLINE_KEY_FILE": str(release.key_file)}.items():
            monkeypatch.setenv(name, value)
        release.start("broker")
        worker = release.start("worker")
        eventually(lambda: worker.probe("readiness") == 200)
        source = sources.Parquet("s3://bucket/0.parquet", cache_dir=cache, cache_dir_bytes=10**8)
        with feedline.Loader(source, 64, broker=release.address) as loader:
            assert [batch["number"].tolist() for batch in loader] == [list(range(64))]
    assert {path.stat().st_uid for path in (tmp_path / "worker/feedline-cache").rglob("*")} == {
        10001
    }


def test_the_test_pod_passes_once_the_pool_works(release):
    release.start("broker")
    test = release.start("test")
    eventually(lambda: "has no workers" in test.log())
    release.start("worker")
    assert test.wait(100) == 0
    assert "Loaded 4096 samples" in test.log()
    assert "a worker on" not in test.log()  # The same image differs in nothing.


def test_a_worker_whose_broker_has_no_name_yet_still_stops_when_told(release):
    worker = release.start("worker", resolves=False)
    eventually(lambda: "waiting for the broker" in worker.log())
    worker.first_process().terminate()
    assert worker.wait(30) == 0


def test_a_team_adds_its_packages_as_the_manual_says(tmp_path):
    (recipe,) = re.findall(
        r"```dockerfile\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S
    )
    (tmp_path / "Dockerfile").write_text(recipe)
    (tmp_path / "requirements.txt").write_text("six\n")
    with contextlib.ExitStack() as stack:
        image.build("localhost/team", tmp_path, f"--from={image.current()}")
        stack.callback(image.buildah, "rmi", "localhost/team")
        team = image.Unpacked(stack, "localhost/team")
        assert team.config["User"] == "10001:10001"
        run("chroot", team.root, "/opt/feedline/bin/python", "-c", "import feedline, six")
