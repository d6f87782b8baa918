"""What follows a job to another host, what does not, and how a difference is named."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import textwrap
from multiprocessing import shared_memory

import numpy as np
import pytest

import feedline
from feedline._snapshot import versions
from hosts import hiding, needs_namespaces
from pictures import numbered
from toys import Calls, lists, outcomes

PROJECT = {
    "train.py": """
        import sys, feedline
        from shop.data import Prices
        print(*feedline.Loader(Prices(), None, broker=sys.argv[1]))
    """,
    "shop/__init__.py": "",
    "shop/data.py": """
        from . import rates

        class Prices:
            def __len__(self):
                return 2

            def __getitem__(self, index):
                from extras.late import discount  # The trainer never imports it.
                return rates.gross(index) - discount()
    """,
    "shop/rates.py": "def gross(net): return net + 100",
    "extras/late.py": "from .deeper.still import discount",
    "extras/deeper/still.py": "def discount(): return 10",
}


@needs_namespaces
def test_the_pool_runs_the_projects_code_as_it_is_edited(pool, tmp_path):
    def run(changes):
        for name, text in changes.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        command = [sys.executable, "-B", "train.py", pool.address]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    pool.add_worker(wrapper=hiding(tmp_path))
    assert run(PROJECT).stdout == "90 91\n"
    assert run({"shop/rates.py": "def gross(net): return net + 200"}).stdout == "190 191\n"
    failed = run({"extras/deeper/still.py": "def discount(): return 1 / 0"})
    assert "def discount(): return 1 / 0" in failed.stderr
    assert "On the worker " in failed.stderr


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs a package for the trainer, and gives a worker's variables for another version."""

    def install(place, version):
        (folder := tmp_path / place / "site-packages").mkdir(parents=True)
        (folder / "pricing.py").write_text(f"__version__ = {version!r}\nclass Rate: pass")
        return folder

    monkeypatch.syspath_prepend(install("trainer", "2.0+cu130"))
    path = os.path.dirname(feedline.__path__[0])
    yield lambda version: {"PYTHONPATH": f"{path}:{install('worker', version)}"}
    del sys.modules["pricing"]


@pytest.mark.parametrize(("version", "warnings"), [("2.0+cpu", 0), ("1.9", 1)])
def test_a_package_of_another_version_is_a_warning_once(pool, installed, caplog, version, warnings):
    import pricing

    pool.add_worker(environment=installed(version), executors=2)
    dataset = Calls(abs, 40, rate=pricing.Rate())
    loader = pool.loader(dataset)
    for dataset.epoch in range(2):
        assert len(list(loader)) == 10
    assert len(caplog.messages) == warnings
    assert caplog.text.count("has pricing 1.9 and this trainer 2.0, so batches may") == warnings


def test_a_package_that_a_worker_lacks_is_named(pool, installed, caplog):
    import pricing

    worker = pool.add_worker()
    with pytest.raises(feedline.SnapshotError, match="No module named 'pricing'") as caught:
        list(pool.loader(Calls(abs, rate=pricing.Rate())))
    assert worker.address() in caught.value.__notes__[-1]
    assert "cannot import pricing, which this trainer has" in caplog.text


@pytest.mark.parametrize("release", ["patch", "minor"])
def test_another_python_is_refused_only_where_bytecode_would_break(
    pool, monkeypatch, caplog, release
):
    own = platform.python_version()
    other = f"{own.rpartition('.')[0]}.99" if release == "patch" else "3.99.0"
    monkeypatch.setattr(versions.platform, "python_version", other.strip)  # Not our code.
    pool.add_worker()
    assert lists(pool.loader(range(2))) == [[0, 1]]
    assert f"has Python {own} and this trainer {other}" in caplog.text
    refusal = pytest.raises(feedline.SnapshotError, match=f"Python {own} .* {other}.* bytecode")
    with refusal if release == "minor" else contextlib.nullcontext():
        assert lists(pool.loader(Calls(lambda index: index, 2))) == [[0, 1]]


@needs_namespaces
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_data_path_that_only_a_worker_lacks_is_an_error(pool, photos, on_error):
    worker = pool.add_worker(wrapper=hiding(photos))
    file = min(photos.glob("*/*"))
    mapped = np.memmap(file, np.uint8, "r")
    for dataset in (
        numbered(photos),
        Calls(lambda _: len(file.read_bytes())),
        Calls(lambda index: mapped[index]),
    ):
        with pytest.raises((feedline.Error, FileNotFoundError)) as caught:
            next(iter(pool.loader(dataset, on_error=on_error)))
        caught.match(f"{file}. is on this host but not on the worker .* at {worker.address()}")


def test_a_file_that_no_host_has_is_a_bad_sample_like_any_other(pool, photos, tmp_path, caplog):
    pool.add_worker()
    paths = [min(photos.glob("*/*")), tmp_path / "absent.jpg"]
    for dataset in (
        feedline.sources.ImageList(paths, [0, 1]),
        Calls(lambda index: (paths[index].stat().st_size, index), 2),
    ):
        assert [labels.tolist() for _, labels in pool.loader(dataset, on_error="skip")] == [[0]]
    assert caplog.text.count("skipped sample 1") == 2


@needs_namespaces
def test_a_working_folder_or_open_file_that_a_worker_lacks_is_named(
    pool, tmp_path, monkeypatch, caplog
):
    (folder := tmp_path / "work").mkdir()
    (folder / "notes").write_text("text")
    monkeypatch.chdir(folder)
    pool.add_worker(wrapper=hiding(tmp_path))
    with open("notes") as file:
        unused, used = outcomes(pool.loader(Calls(lambda i: file.read() if i else 0, 2), 1))
    assert unused == [0]
    assert f"the trainer has '{folder}/notes' open" in str(used)
    assert f"cannot enter '{folder}'" in caplog.text


def test_an_object_that_works_on_one_host_is_named_when_it_is_used(pool, tmp_path):
    pool.add_worker()
    with contextlib.ExitStack() as stack:
        block = shared_memory.SharedMemory(create=True, size=8)
        stack.callback(block.unlink)
        stack.callback(block.close)
        things = {
            "block": block,
            "scratch": stack.enter_context(tempfile.TemporaryFile()),
            "log": stack.enter_context((tmp_path / "log").open("w")),
        }
        names = list(things)
        dataset = Calls(lambda i: getattr(dataset, names[i]).name if i < 3 else i, 4, **things)
        *errors, unused = outcomes(pool.loader(dataset, 1))
    assert unused == [3]
    for name, error in zip(names, errors, strict=True):
        assert isinstance(error, feedline.SnapshotError)
        assert f"dataset.{name} (" in str(error)
        assert "cannot be sent to workers on other hosts" in str(error)


def test_only_listed_variables_leave_the_trainers_host(pool, monkeypatch):
    pool.add_worker(environment={"WORKERS_OWN": "theirs", "CUDA_VISIBLE_DEVICES": "0"})
    for name in ("TOKEN", "REGION", "STORE_A", "STORE_B", "PROFILE", "WORKERS_OWN"):
        monkeypatch.setenv(name, "ours")
    monkeypatch.setenv("FEEDLINE_FORWARD_ENV", "REGION, STORE_* UNSET -PROFILE -WORKERS_OWN")
    names = ["PROFILE", "REGION", "STORE_A", "STORE_B", "WORKERS_OWN", "CUDA_VISIBLE_DEVICES"]
    variables = os.environ  # Nor may they travel inside this.
    seen = pool.loader(Calls(lambda index: variables.get(names[index]), len(names)), None)
    assert list(seen) == [None, "ours", "ours", "ours", "theirs", ""]
    assert list(pool.loader(Calls(lambda _: "TOKEN" in dict(os.environ), 1), None)) == [False]


def test_a_variable_that_stayed_behind_is_an_error_however_it_is_read(pool, monkeypatch):
    pool.add_worker(environment={"SPLIT": "theirs"})
    monkeypatch.setenv("TOKEN", "ours")
    monkeypatch.setenv("SPLIT", "the script's")
    reads = [
        lambda: os.environ["TOKEN"],
        lambda: os.getenv("TOKEN", "default"),
        lambda: "TOKEN" in os.environ,
        lambda: os.path.expandvars("$TOKEN"),
        lambda: os.environ.get("SPLIT"),
    ]
    errors = outcomes(pool.loader(Calls(lambda i: reads[i](), len(reads)), 1, on_error="skip"))
    assert [type(error) for error in errors] == [feedline.SnapshotError] * len(reads)
    assert "list TOKEN in FEEDLINE_FORWARD_ENV" in str(errors[0])
    assert "list SPLIT in FEEDLINE_FORWARD_ENV" in str(errors[-1])


SECRETS = """
import os, sys, feedline, tracker, settings
from feedline._trainer.runners import snapshot_jobs
TOKEN = "secret-of-the-script"
tracker.KEY, tracker.RETRIES = "secret-of-a-library", 3

class Rows:
    config = settings
    def __len__(self):
        return 3
    def __getitem__(self, index):
        if index == 1:
            return getattr(settings, "password".upper()) == "none"
        if index == 2:
            return sys.modules["track" + "ER".lower()].KEY == "none"
        return [self.config.ROOT, globals().get("token".upper()) is None]

write = snapshot_jobs._write
def spy(part, file):
    assert not any(b"SECRET-OF".lower() in bytes(piece) for piece in part)
    write(part, file)
snapshot_jobs._write = spy

batches = iter(feedline.Loader(Rows(), None, broker=sys.argv[1]))
for _ in range(3):
    try:
        print(next(batches))
    except feedline.SnapshotError as error:
        print(str(error).partition(",")[0])
"""


def test_a_pool_knows_what_the_job_does_not_name_only_by_name(pool, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "tracker.py").write_text("KEY, RETRIES = None, 0")
    (tmp_path / "settings.py").write_text("ROOT, PASSWORD = '/data', 'secret-of-a-module'")
    (tmp_path / "train.py").write_text(SECRETS)
    path = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{site}"}
    pool.add_worker(environment=path)
    command = [sys.executable, "-B", "train.py", pool.address]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | path, text=True)
    assert output.splitlines() == [
        "['/data', False]",
        "settings.PASSWORD was not sent to executors",
        "tracker.KEY was not sent to executors",
    ]


CLASS_SECRETS = """
import os, sys, feedline
from feedline._trainer.runners import snapshot_jobs
HUB_TOKEN = "secret-of-the-constructor"
UPLOAD_PASSWORD = "secret-of-another-method"
STORE_TOKEN = "needed by the job"

class Config:
    SIZE, API_KEY, ACCESS_KEY = 3, "secret-of-a-class", "needed as well"
    ACCOUNT = os.environ["MADE_UP_ACCOUNT"]

class Rows:
    def __init__(self, token=HUB_TOKEN):
        self.count = bool(HUB_TOKEN)
    def upload(self):
        return UPLOAD_PASSWORD
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        return Config.SIZE, Config.ACCESS_KEY, STORE_TOKEN

write = snapshot_jobs._write
def spy(part, file):
    assert not any(b"SECRET-OF".lower() in bytes(piece) for piece in part)
    write(part, file)
snapshot_jobs._write = spy
print(*feedline.Loader(Rows(), None, broker=sys.argv[1]))
"""


def test_a_class_and_the_command_line_bring_no_secret_that_only_the_trainer_uses(pool, tmp_path):
    (tmp_path / "train.py").write_text(CLASS_SECRETS)
    pool.add_worker()
    options = ["--api-key", "secret-of-an-option", "hub.token=secret-of-an-override"]
    command = [sys.executable, "-B", "train.py", pool.address, *options]
    variables = os.environ | {"MADE_UP_ACCOUNT": "secret-of-a-variable"}
    output = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert output == "(3, 'needed as well', 'needed by the job')\n"
