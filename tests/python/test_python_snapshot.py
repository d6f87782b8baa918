"""What follows a dataset into its executors, and what is said when something cannot."""

import functools
import importlib
import os
import subprocess
import sys
import tempfile
import textwrap
import threading

import numpy as np
import psutil
import pytest

import feedline
from processes import helpers, run_trainer
from toys import Calls, lists, load


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes and imports a module of the user's project."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, source):
        file = tmp_path / f"{name.replace('.', '/')}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_what_pip_installed_beside_the_project_is_a_library(project, tmp_path):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored/inner.py,,\nsingle.py,,\n")
    source = "STATE = 0\nopen(__file__ + '.runs', 'a').write('x')"
    modules = [project(name, source) for name in ("vendored.inner", "single", "mine")]
    for module in modules:
        module.STATE = 1
    assert lists(load(Calls(lambda index: modules[index].STATE, 3), 3)) == [[1, 1, 1]]
    assert [os.path.getsize(f"{module.__file__}.runs") for module in modules] == [2, 2, 1]


SCRIPT = """
import dataclasses, functools, multiprocessing, os
import feedline
print("the script runs")

@dataclasses.dataclass
class Sample:
    value: int
    def describe(self):
        return f"{self.value} in {os.getpid() == TRAINER}"

@functools.cache
def scaled(index):
    return index * SCALE

class Numbers:
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return Sample(scaled(index) + OFFSET)

def prepare(_):
    global OFFSET
    OFFSET = 1

SCALE, TRAINER, method, environment = 10, os.getpid(), Sample.describe, dict(os.environ)
loader = feedline.Loader(Numbers(), 2, collate_fn=lambda them: them[1], worker_init_fn=prepare)
(batch,) = loader
assert type(batch) is Sample and Sample.describe is method
assert multiprocessing.get_start_method(allow_none=True) is None and os.environ == environment
print(batch.describe())
"""


@pytest.mark.parametrize("way", [["train.py"], ["-m", "train"], ["-"], ["-c", SCRIPT]], ids=len)
def test_a_script_needs_no_main_guard_and_runs_once(tmp_path, way):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, *way]
    output = subprocess.check_output(command, input=SCRIPT, cwd=tmp_path, text=True)
    assert output == "the script runs\n11 in True\n"


def test_a_notebooks_cells_may_redefine_the_dataset():
    from jupyter_client.manager import start_new_kernel

    cells = [
        "import feedline",
        "class Cell(list):\n def __getitem__(self, i): print('at', i); return f(i)",
        "f = lambda i: i + 1\nloader = feedline.Loader(Cell([0]), None)\nprint(*loader)",
        "f = lambda i: i + 2\nprint(*loader)",
    ]
    shown = []
    kernel, client = start_new_kernel()  # It listens on loopback.
    try:
        for cell in cells:
            reply = client.execute_interactive(cell, output_hook=shown.append, timeout=60)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    printed = [each["content"] for each in shown if each["msg_type"] == "stream"]
    assert "".join(each["text"] for each in printed) == "at 0\n1\nat 0\n2\n"


def test_executors_are_kept_until_the_dataset_changes():
    table = np.zeros(3_000_000)
    loader = feedline.Loader(Calls(lambda i: (table[-1], os.getpid()), 1), None, num_workers=1)
    (first,), (second,) = loader, loader
    assert first == second
    table[-1] = 5
    ((value, pid),) = loader
    assert (value, pid != first[1]) == (5, True)


def test_an_iterator_keeps_the_dataset_as_it_was_when_it_began():
    values = [1] * 200
    loader = feedline.Loader(values, None)
    early = iter(loader)
    values[:] = [2] * 200
    assert (set(loader), set(early)) == ({2}, {1})


def test_a_large_array_is_shared_by_executors_and_their_writes_stay_their_own():
    table = np.ones(200_000_000, np.uint8)
    halves = table[:100_000_000], table[100_000_000:]

    def sample(index):
        table[0] = 9
        return int(halves[0][0]), int(halves[1][::4096].sum() + halves[0][4096::4096].sum())

    loader = feedline.Loader(Calls(sample, 64), None, num_workers=4)
    assert (set(loader), table[0]) == ({(9, 2 * 24_415 - 1)}, 1)
    everyone = helpers("exec") + helpers("job")
    assert sum(each.memory_full_info().pss for each in everyone) < 1.5 * table.nbytes


def test_the_projects_modules_have_the_trainers_values(project):
    module = project(
        "settings_of_a_project",
        """
        import random
        SCALE, REGISTRY, GENERATOR = 1, {}, random.Random(0)
        class Reader:
            offset = 0
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return REGISTRY["f"](SCALE) + self.offset, GENERATOR.random()
        """,
    )
    module.SCALE, module.Reader.offset, module.REGISTRY["f"] = 10, 3, lambda x: 2 * x
    values, draws = zip(*load(module.Reader(), None), strict=True)
    assert (set(values), len(set(draws))) == ({23}, 8)


def test_a_library_function_rebound_to_the_projects_is_rebound_in_executors(monkeypatch):
    original = textwrap.shorten
    monkeypatch.setattr(textwrap, "shorten", functools.wraps(original)(lambda *a: original(*a) * 2))
    monkeypatch.setattr(textwrap.TextWrapper, "wrap", lambda self, text: [text.upper()])
    assert load(Calls(lambda i: textwrap.shorten("a  b", 9), 1), None) == ["A BA B"]


def test_the_directory_environment_arguments_and_library_settings_follow(tmp_path, monkeypatch):
    from PIL import ImageFile

    def sample(_):
        settings = ImageFile.LOAD_TRUNCATED_IMAGES, np.geterr()["divide"]
        return os.getcwd(), os.environ["SPLIT"], sys.argv, *settings

    loader = feedline.Loader(Calls(sample, 1), None)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("SPLIT", name)
        with np.errstate(divide="raise"):
            assert list(loader) == [(str(tmp_path / name), name, sys.argv, True, "raise")]


def test_open_files_maps_and_locks_work_in_each_executor(tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(200)))
    mapped = np.memmap(tmp_path / "data", np.uint8, "r")[100:]
    lock = threading.Lock()

    def sample(index):
        with lock:
            file.seek(index)
            threading.Event().wait(0.002)
            return file.read(1)[0], mapped[index], str(mapped.filename)

    with (tmp_path / "data").open("rb", buffering=0) as file, lock:
        samples = load(Calls(sample, 100), None, num_workers=4)
    assert samples == [(index, 100 + index, str(tmp_path / "data")) for index in range(100)]


def test_an_object_that_cannot_travel_is_harmless_until_it_is_used():
    class Index:
        def __init__(self):
            self.db = (row for row in [7])

    class Rows(Calls):
        def __getitem__(self, key):
            return next(self.index.db) if key else 0

    def reconnect(_):
        feedline.worker_info().dataset.index = Index()

    dataset = Rows(None, 2, index=Index())
    batches = iter(feedline.Loader(dataset, on_error="skip"))
    assert next(batches).tolist() == [0]
    message = r"dataset\.index\.db \(generator\) cannot be sent.*in worker_init_fn"
    with pytest.raises(feedline.SnapshotError, match=message):
        next(batches)
    assert lists(load(dataset, worker_init_fn=reconnect)) == [[0, 7]]


def test_a_global_of_the_script_that_cannot_travel_is_named(tmp_path):
    script = """
    SOURCES = {"web": (x for x in ())}
    try:
        load(Calls(lambda i: next(SOURCES["web"])))
    except feedline.SnapshotError as error:
        print(error)
    """
    assert run_trainer(script, tmp_path).startswith("__main__.SOURCES['web'] (generator) cannot")


def test_a_library_that_executors_cannot_import_travels_by_value(project, tmp_path):
    (tmp_path / "picky-1.dist-info").mkdir()
    (tmp_path / "picky-1.dist-info/RECORD").write_text("needs_a_gpu_library.py,,\n")
    module = project(
        "needs_a_gpu_library",
        """
        import os
        assert os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        SCALE = 3
        def sample(index):
            return index * SCALE
        """,
    )
    assert lists(load(Calls(module.sample, 4))) == [[0, 3, 6, 9]]


def test_a_dataset_whose_loading_starts_a_thread_is_never_forked(project):
    module = project(
        "starts_a_thread",
        """
        import multiprocessing.pool
        POOL = multiprocessing.pool.ThreadPool(1)
        def sample(index):
            return POOL.apply(abs, [-index])
        """,
    )
    with module.POOL:
        assert lists(load(Calls(module.sample, 8))) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_devices_are_hidden_before_the_interpreter_starts_and_stay_so(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    module = project(
        "picks_a_gpu",
        """
        import os, psutil
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        def sample(_):
            return psutil.Process().environ(), dict(os.environ)
        """,
    )
    for environment in load(Calls(module.sample, 1), None)[0]:
        for maker in ("CUDA", "HIP", "ROCR", "TPU"):
            assert environment[f"{maker}_VISIBLE_DEVICES"] == ""
        assert (environment["JAX_PLATFORMS"], environment["OMP_NUM_THREADS"]) == ("cpu", "1")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"


def test_executors_inherit_no_file_thread_or_framework(tmp_path):
    importlib.import_module("torch")
    with (tmp_path / "secret").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        loader = feedline.Loader(Calls(lambda _: set(sys.modules), 8), None, num_workers=2)
        modules = set().union(*loader)
    assert not modules & {"torch", "jax", "feedline._native"}
    assert not [f for process in helpers() for f in process.open_files() if f.path == file.name]
    for process in helpers("exec") + helpers("job") + helpers("libs"):
        assert process.num_threads() == 1
        assert process.parent() == helpers("worker")[0] != psutil.Process()


def test_editing_a_module_changes_nothing_until_it_is_reloaded(project, tmp_path):
    module = project("edited_meanwhile", "def sample(index): return 1")
    loader = feedline.Loader(Calls(lambda i: module.sample(i), 1), None)
    assert list(loader) == [1]
    (tmp_path / "edited_meanwhile.py").write_text("def sample(index): return 999")
    loader.dataset.changed = True
    assert list(loader) == [1]
    importlib.reload(module)
    assert list(loader) == [999]


def test_values_follow_through_late_imports_namespace_packages_and_rebound_members(project):
    late, spaced = project("imported_late", "VALUE = 0"), project("no_init.settings", "VALUE = 0")
    project("needs_a_gpu", "import psutil; assert 'feedline' not in psutil.Process().name()")
    module = project(
        "rebound_members",
        """
        import no_init.settings
        def train():
            import needs_a_gpu
        def helper():
            from imported_late import VALUE
            return VALUE
        class Reader:
            scale = property(lambda self: 0)
            def __len__(self):
                return 0
            def __getitem__(self, index):
                return helper(), no_init.settings.VALUE, self.scale, helper.offset
        """,
    )
    late.VALUE, spaced.VALUE, module.helper.offset = 1, 2, 4
    module.Reader.scale, module.Reader.__len__ = property(lambda self: 3), lambda self: 1
    reader = module.Reader()
    assert load(Calls(lambda i: (*reader[i], len(reader)), 1), None) == [(1, 2, 3, 4, 1)]


def test_objects_that_plain_pickle_could_not_load_arrive_whole():
    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

    class Refusal(Exception):
        def __init__(self, path, code):
            super().__init__(path)
            self.code = code

    wrapper, refusal, local = Wrapper("a"), Refusal("b", 7), threading.local()
    local.value = 8
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(b"c")

        def sample(_):
            return (
                wrapper.upper(),
                refusal.args,
                refusal.code,
                local.value,
                os.pread(file.fileno(), 1, 0),
            )

        assert load(Calls(sample, 1), None) == [("A", ("b",), 7, 8, b"c")]
        assert os.path.exists(file.name)


def test_a_variable_that_cannot_be_loaded_is_named(project):
    module = project("holds_a_dud", "class Dud:\n def __reduce__(self): return int, ('x',)")
    module.KEPT = module.Dud()
    module.KEPT.rows = (row for row in [7])  # Or its hook would not be needed.
    with pytest.raises(feedline.SnapshotError, match=r"While loading holds_a_dud\.KEPT"):
        load(Calls(lambda i: module.KEPT))


def test_a_datasets_own_pickles_find_the_scripts_classes(tmp_path):
    script = """
    import pickle
    class Sent: value = 1
    class Unnamed: value = 2
    blobs = [pickle.dumps(Sent()), pickle.dumps(Unnamed())]
    print(*outcomes(feedline.Loader(Calls(lambda i: pickle.loads(blobs[i]).value, 2, kind=Sent))))
    """
    assert run_trainer(script, tmp_path) == "[1] [2]"


def test_a_placeholder_whose_error_the_dataset_swallows_is_logged_once(caplog):
    def sample(_):
        try:
            return str(dataset.db)
        except Exception:
            return None

    dataset = Calls(sample, 3, db=(row for row in [7]))
    assert load(dataset, None, num_workers=1) == [None] * 3
    assert caplog.text.count("has caught this error: dataset.db (generator)") == 1
