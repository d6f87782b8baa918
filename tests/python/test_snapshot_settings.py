"""Settings that live in C, string hashes and ranks are the trainer's in its executors."""

import os

import pytest

from processes import run_trainer
from scripts import PLAIN, output_of, write

COMPARE = """
    [seen], wanted = load(Calls(lambda _: look(), 1), None, num_workers=1), look()
    assert seen == wanted, [pair for pair in zip(seen, wanted) if pair[0] != pair[1]]
"""


@pytest.mark.parametrize("seed", ["random", "0", "7"])
def test_strings_hash_as_in_the_trainer_whatever_the_variable_says_now(tmp_path, seed):
    script = """
    os.environ["PYTHONHASHSEED"] = "not a seed"
    def look():
        return hash("cat"), hash(b"dog"), list(set("abcdefgh")), os.environ.get("LD_PRELOAD")
    """
    run_trainer(script + COMPARE, tmp_path, env={**os.environ, "PYTHONHASHSEED": seed})


def test_strings_hash_as_in_the_trainer_on_a_pool(pool):
    from toys import Calls, load

    pool.start_worker()
    assert load(Calls(lambda _: hash("cat"), 1), None, broker=pool.address) == [hash("cat")]


def test_the_standard_librarys_and_numpys_settings_follow(tmp_path):
    script = """
    import codecs, collections.abc, csv, decimal, logging, resource, warnings
    import numpy as np

    load([0])
    class Odd(UserWarning): pass
    class Row: pass
    class Loud(logging.Logger):
        def shout(self): return "loud"

    sys.is_a_trial = sys._has_started = True
    os.umask(0o027)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 40, resource.RLIM_INFINITY))
    os.environ["TZ"] = "ABC-3"
    time.tzset()
    decimal.getcontext().prec, decimal.getcontext().traps[decimal.DivisionByZero] = 3, False
    csv.register_dialect("piped", delimiter="|")
    codecs.register_error("star", lambda error: ("*", error.end))
    collections.abc.Mapping.register(Row)
    np.set_printoptions(threshold=2, formatter={"int": hex})
    warnings.simplefilter("error", Odd)
    warnings.simplefilter("error", np.exceptions.ComplexWarning)
    shown = []
    warnings.showwarning = lambda message, *_: shown.append(str(message))
    logging.TRACE, logging.Logger.trace = 5, lambda self: "traced"
    logging.addLevelName(5, "TRACE")
    logging.setLoggerClass(Loud)
    logger = logging.getLogger("own")

    def raises(category):
        try:
            warnings.warn(category.__name__, category)
        except category:
            return True

    def look():
        return [
            os.umask(0o027), resource.getrlimit(resource.RLIMIT_FSIZE), time.ctime(0),
            str(decimal.Decimal(1) / 3), str(decimal.Decimal(1) / 0),
            list(csv.reader(["a|b"], "piped")), b"\\xff".decode("ascii", "star"),
            isinstance(Row(), collections.abc.Mapping), str(np.arange(20)),
            raises(Odd), raises(np.exceptions.ComplexWarning), raises(UserWarning), shown,
            logging.getLevelName(logging.TRACE), logger.trace(), logger.shout(), sys.is_a_trial,
        ]
    """
    private = """
    assert load(Calls(lambda _: hasattr(sys, "_has_started"), 1), None) == [False]
    """
    run_trainer(script + COMPARE + private, tmp_path)


def test_torchs_flags_tensors_and_process_groups_follow(tmp_path):
    script = """
    import torch, torch.distributed as dist
    from torch.distributed import get_rank
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from toys import *

    dist.init_process_group("fake", rank=2, world_size=4, store=FakeStore())
    ours, theirs = dist.new_group([0, 2]), dist.new_group([1, 3])
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    weights = torch.nn.Parameter(torch.arange(6.0))
    weights.sum().backward()
    weights.itself, part = weights, weights.detach()[2:].view(2, 2).t()
    array = part.new_zeros(3).numpy().copy()
    torch.save(torch.ones(1 << 19), "saved.pt")
    saved, growing = torch.load("saved.pt", mmap=True), torch.ones(2)
    storage = growing.untyped_storage()
    alias = torch.from_numpy(array)
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    torch.set_float32_matmul_precision("medium")
    torch.multiprocessing.set_sharing_strategy("file_system")
    torch.set_flush_denormal(True)
    torch.backends.mkldnn.enabled = False

    def look():
        return [
            dist.is_initialized(), dist.get_backend(), dist.group.WORLD.size(),
            [(get_rank(group), dist.get_world_size(group)) for group in (None, ours, theirs)],
            ours.rank(), dist.get_process_group_ranks(ours), dist.get_global_rank(ours, 1),
            mesh.get_local_rank("data"), mesh["tensor"].get_group().rank(), mesh.get_rank(),
            weights.grad.tolist(), weights.itself is weights, type(weights).__name__,
            saved.sum().item(), "saved.pt" in open("/proc/self/maps").read(),
            growing.resize_(9).shape, storage.nbytes(),
            torch.multiprocessing.get_sharing_strategy(),
            alias.data_ptr() - array.ctypes.data,
            part.storage_offset(), part.stride(), part.data_ptr() - weights.data_ptr(),
            torch.is_deterministic_algorithms_warn_only_enabled(), torch.backends.mkldnn.enabled,
            torch.get_float32_matmul_precision(), (torch.tensor(1e-30) * 1e-10).item(),
            (part @ part).dtype, (part + 1).is_inference(),
        ]

    with torch.inference_mode(), torch.autocast("cpu", torch.float16):
        [seen], wanted = load(Calls(lambda _: look(), 1), None, num_workers=1), look()
    assert seen == wanted, [pair for pair in zip(seen, wanted) if pair[0] != pair[1]]
    print(*outcomes(feedline.Loader(Calls(lambda _: dist.all_reduce(part, group=ours), 1))))
    """
    assert "tried to talk to other ranks" in output_of(*PLAIN, write(tmp_path, script))


def test_jaxs_options_and_pytrees_and_arrows_types_follow(tmp_path):
    script = """
    import dataclasses, jax, pyarrow as pa
    from jax import process_count
    from jax._src import distributed

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Pair:
        value: int
        name: str = dataclasses.field(metadata={"static": True})

    class Box:
        def __init__(self, item): self.item = item

    class Label(pa.ExtensionType):
        def __init__(self): super().__init__(pa.int8(), "label")
        def __arrow_ext_serialize__(self): return b""
        @classmethod
        def __arrow_ext_deserialize__(cls, *_): return cls()

    jax.tree_util.register_pytree_node(Box, lambda box: ([box.item], 0), lambda _, it: Box(*it))
    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_enable_x64", True)
    pa.register_extension_type(Label())
    schema = pa.schema({"a": Label()}).serialize().to_pybytes()

    def look():
        leaves = jax.tree_util.tree_leaves_with_path([Pair(1, "a"), Box(2)])
        return [
            [(jax.tree_util.keystr(path), leaf) for path, leaf in leaves],
            jax.config.jax_numpy_rank_promotion, jax.config.jax_enable_x64,
            type(pa.ipc.read_schema(pa.py_buffer(schema))[0].type).__name__,
        ]
    """
    ranked = """
    distributed.global_state.process_id, distributed.global_state.num_processes = 2, 3
    sample = lambda _: (jax.process_index(), process_count(), int(jax.device_put(4) + 1))
    assert load(Calls(sample, 1), None) == [(2, 3, 5)]
    distributed.global_state.process_id, distributed.global_state.num_processes = 0, 1
    jax.config.update("jax_num_cpu_devices", 4)
    weak = jax.numpy.asarray(1.0)
    sample = lambda _: (jax.local_device_count(), weak.weak_type)
    assert load(Calls(sample, 1), None) == [(4, True)]
    """
    run_trainer(script + COMPARE + ranked, tmp_path)


def test_settings_wait_for_the_whole_of_a_library_that_an_executor_imports_late(tmp_path):
    source = """
        import feedline
        def configure():
            import torch
            torch.set_default_dtype(torch.float64)
            torch.library.define("late::twice", "(Tensor x) -> Tensor")
        configure()
        class Rows:
            def __len__(self):
                return 1
            def __getitem__(self, index):
                return str(__import__("TORCH".lower()).get_default_dtype())
        print(*feedline.Loader(Rows(), None, num_workers=1))
    """
    assert output_of(*PLAIN, write(tmp_path, source)) == "torch.float64"
