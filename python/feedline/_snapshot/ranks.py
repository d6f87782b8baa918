"""An executor joins no process group, but answers about ranks as a fork of the trainer would."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from feedline._errors import Error
from feedline._imports import imported

C10D = "torch.distributed.distributed_c10d"
_XLA_BRIDGE = "jax._src.xla_bridge"

# The parts of the names of a ProcessGroup's methods that talk to other ranks.
_COLLECTIVES = re.compile("all_?to_?all|barrier|broadcast|gather|recv|reduce|scatter|send")


class Group(NamedTuple):
    name: str
    description: str
    rank: int
    size: int
    is_default: bool
    # These are None for a group that torch.distributed does not list.
    ranks: tuple[tuple[int, int], ...] | None  # The global rank and the group's, of each member.
    backend: str | None
    backend_config: str | None
    tag: str | None
    found_by: tuple[str, ...]  # The tags under which it is listed.


_stand_ins: dict[Group, Any] = {}  # In an executor.


def read_torch(c10d: Any) -> list[Group]:
    return [_describe(c10d, group) for group in list(c10d._world.pg_map)]


def write_torch(_: object, groups: list[Group]) -> None:
    for group in groups:
        stand_in(group)


def reduce_group(group: Any) -> Any:
    return stand_in, (_describe(imported(C10D), group),)


def _describe(c10d: Any, group: Any) -> Group:
    world = c10d._world
    is_listed = group in world.pg_map
    return Group(
        str(world.pg_names[group]) if is_listed else f"unlisted {id(group)}",
        getattr(group, "group_desc", "") if is_listed else "",
        group.rank(),
        group.size(),
        group is world.default_pg,
        tuple(world.pg_group_ranks[group].items()) if group in world.pg_group_ranks else None,
        str(world.pg_map[group][0]) if is_listed else None,
        world.pg_backend_config.get(group),
        world.pg_to_tag.get(group),
        tuple(tag for tag, groups in world.tags_to_pg.items() if group in groups),
    )


def stand_in(group: Group) -> Any:
    """A ProcessGroup with no backend, entered in torch's tables, so that its functions answer."""
    import torch.distributed.distributed_c10d

    c10d: Any = torch.distributed.distributed_c10d
    if group in _stand_ins:
        return _stand_ins[group]
    world, store = c10d._world, imported("torch.distributed").HashStore()
    made = _stand_ins[group] = _stand_in_class()(group.rank, group.size)
    made.described = group
    if group.ranks is not None:
        world.pg_group_ranks[made] = dict(group.ranks)
    if group.backend is not None:
        world.pg_map[made], world.pg_names[made] = (group.backend, store), group.name
        world.pg_backend_config[made] = group.backend_config
        c10d._register_process_group(group.name, made)  # Device meshes look groups up by name.
    if group.tag is not None:  # Those of torch 2.4 look them up by tag.
        world.pg_to_tag[made] = group.tag
    for tag in group.found_by:
        world.tags_to_pg.setdefault(tag, []).append(made)
    if group.is_default:
        world.default_pg = made
    return made


@functools.cache
def _stand_in_class() -> Any:
    base = imported(C10D).ProcessGroup
    members: dict[str, Any] = {
        name: _refuse
        for name in dir(base)
        if not name.startswith("__") and _COLLECTIVES.search(name) and callable(getattr(base, name))
    }
    members["name"] = lambda self: self.described.backend
    members["group_name"] = property(lambda self: self.described.name)
    members["group_desc"] = property(lambda self: self.described.description)
    return type(base)("ProcessGroup", (base,), members)


def _refuse(*arguments: object, **keywords: object) -> NoReturn:
    raise Error(
        "the dataset's code tried to talk to other ranks through torch.distributed, but a loader's "
        "workers know only their rank; do that in the training process, and keep the result in the "
        "dataset"
    )


def read_jax(_: object) -> tuple[int, int, dict[str, int]]:
    """Asking JAX itself before it has started its backends would start them."""
    bridge = imported(_XLA_BRIDGE)
    if not bridge.backends_are_initialized():
        state = bridge.distributed.global_state
        return state.process_id, state.num_processes or 1, {}
    # Batches are often shaped by these.
    counts = {name: getattr(bridge, name)() for name in ("device_count", "local_device_count")}
    return bridge.process_index(), bridge.process_count(), counts


def write_jax(jax: Any, place: tuple[int, int, dict[str, int]]) -> None:
    index, count, device_counts = place
    bridge = imported(_XLA_BRIDGE)
    answers: dict[str, int | range] = {
        name: devices for name, devices in device_counts.items() if devices != 1
    }
    if count != 1:
        answers |= dict.fromkeys(("process_index", "host_id"), index)
        answers |= dict.fromkeys(("process_count", "host_count"), count)
        answers |= dict.fromkeys(("process_indices", "host_ids"), range(count))
    for name, answer in answers.items():
        if (real := vars(bridge).get(name)) is not None and not hasattr(real, "trainers_answer"):
            answering = _answering(real, answer)
            for module in (bridge, jax):
                if vars(module).get(name) is real:
                    setattr(module, name, answering)


def _answering(real: Callable[..., Any], answer: int | range) -> Any:
    @functools.wraps(real)
    def ask(*arguments: object, **keywords: object) -> Any:
        # JAX itself must see what is here, or it would wait for the others.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("jax."):
            return real(*arguments, **keywords)
        return list(answer) if isinstance(answer, range) else answer

    vars(ask)["trainers_answer"] = answer
    return ask
