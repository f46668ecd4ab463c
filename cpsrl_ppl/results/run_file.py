"""A run on disk: one netCDF file, with the settings at its root and a group for each kind of result."""

import json
import os
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from ..runners.sweep.study import Study
from ..runners.sweep.tasks import Outcome, Task
from ..spec.experience import Experience
from ..spec.mdp_spec import MDPSpec
from ..spec.statistics import RawRewards
from ..spec.support import Support
from ..storage.files import FORMAT_VERSION, require_readable
from ..storage.netcdf import read_tree, write_tree
from ..storage.records import pack_moments, unpack_moments

_PAIR = ("state", "action")


def write(
    path: str | os.PathLike[str], data: xr.Dataset, settings: dict[str, Any], groups: dict[str, xr.Dataset], origin: int
) -> None:
    """`origin` is the format of the release that played the run."""
    header = xr.Dataset(
        attrs={
            "format": "cpsrl run",
            "format_version": FORMAT_VERSION,
            "origin": origin,
            "settings": json.dumps(settings),
        }
    )
    write_tree(path, xr.DataTree.from_dict({"/": header, "regret": data} | groups))


def read(path: str | os.PathLike[str]) -> tuple[xr.Dataset, dict[str, Any], dict[str, xr.Dataset], int]:
    """What `write` was given. Format 1 had the same groups, and no checksum."""
    tree, has_checksum = read_tree(path)
    if tree.attrs.get("format") != "cpsrl run":
        raise ValueError(f"{path} is not a saved run")
    require_readable(path, version := tree.attrs["format_version"])
    if version > 1 and not has_checksum:
        raise ValueError(f"{path} is damaged, or was rewritten by another program: its checksum is missing")
    groups = {name: child.to_dataset().drop_encoding() for name, child in tree.children.items()}
    if "regret" not in groups:
        raise ValueError(f"{path} is damaged: it holds no regret")
    return groups.pop("regret"), json.loads(tree.attrs["settings"]), groups, int(tree.attrs.get("origin", version))


def pack_space(space: MDPSpec) -> xr.Dataset:
    """Names that are not text, numbers or tuples of them come back as text."""
    support = space.support
    variables = {
        "initial": ("state", space.initial),
        "terminal": ("state", space.terminal),
        "allowed": (_PAIR, space.allowed),
        "mask": ((*_PAIR, "slot"), np.array(support.mask)),
    } | ({} if support.is_dense else {"successors": ((*_PAIR, "slot"), support.successors)})
    names = [space.state_names, space.action_names, *([space.group_names, space.groups] if space.groups else [])]
    return xr.Dataset(variables, attrs={"names": json.dumps(names, default=str)})


def unpack_space(packed: xr.Dataset) -> MDPSpec:
    def hashable(name: Any) -> Hashable:
        return tuple(map(hashable, name)) if isinstance(name, list) else name

    S, A, _ = packed["mask"].shape
    successors = packed["successors"].values if "successors" in packed else Support.full(S, A).successors
    initial, allowed, terminal = (packed[name].values for name in ("initial", "allowed", "terminal"))
    names: Any = hashable(json.loads(packed.attrs["names"]))
    return MDPSpec(Support(successors, packed["mask"].values), initial, allowed, terminal, *names)


def pack_snapshots(study: Study, outcomes: dict[Task, Outcome]) -> xr.Dataset:
    """The experience at each checkpoint. Counts are sparse, and a run's single rewards are stored once."""
    axes: dict[str, Any] = {
        "strategy": list(study.strategies),
        "agents": study.agents,
        "replication": sorted({task.replication for task in outcomes}),
        "step": study.checkpoints,
    }
    shape = tuple(len(labels) for labels in axes.values())
    runs = [
        [snapshot.statistics for snapshot in outcomes[Task(name, n, r)].snapshots]
        for name in axes["strategy"]
        for n in axes["agents"]
        for r in axes["replication"]
    ]
    seen = [statistics for run in runs for statistics in run]

    def stacked(values: list[Any]) -> tuple[tuple[str, ...], np.ndarray]:
        array = np.array(values)
        return (*axes, *_PAIR[: array.ndim - 1]), array.reshape(shape + array.shape[1:])

    cells = [np.flatnonzero(each.transition_counts) for each in seen]
    variables: dict[str, Any] = {
        "visits": stacked([each.visits for each in seen]),
        "cells_stop": stacked(list(np.cumsum([len(each) for each in cells]))),
        "cells_size": stacked([len(each) for each in cells]),
        "cell": ("entry", np.concatenate(cells)),
        "count": ("entry", np.concatenate([e.transition_counts.ravel()[c] for e, c in zip(seen, cells, strict=True)])),
    }
    moments = [pack_moments("rewards", each.rewards) | pack_moments("log_rewards", each.log_rewards) for each in seen]
    variables |= {name: stacked([each[name] for each in moments]) for name in moments[0]}
    if kept := [run[-1].raw_rewards for run in runs if run[-1].raw_rewards]:
        starts = np.cumsum([0, *(each.size for each in kept[:-1])])
        variables |= {
            "paid_start": stacked(list(np.repeat(starts, shape[-1]))),
            "paid_size": stacked([each.raw_rewards.size for each in seen if each.raw_rewards]),
            "paid_pair": ("payment", np.concatenate([each.pairs[: each.size] for each in kept])),
            "paid": ("payment", np.concatenate([each.values[: each.size] for each in kept])),
        }
        if all(each.next_states is not None for each in kept):
            variables["paid_next_state"] = ("payment", np.concatenate([each.used[2] for each in kept]))
    return xr.Dataset(variables, axes)


def unpack_experience(snapshot: xr.Dataset, space: MDPSpec) -> Experience:
    """From one checkpoint of `pack_snapshots`."""
    transition_counts, stop = np.zeros(space.support.shape, np.int64), int(snapshot["cells_stop"])
    entries = snapshot.isel(entry=slice(stop - int(snapshot["cells_size"]), stop))
    transition_counts.flat[entries["cell"].values] = entries["count"].values
    rewards, log_rewards = (unpack_moments(name, snapshot.variables) for name in ("rewards", "log_rewards"))
    kept = None
    if "paid" in snapshot:
        start, size = int(snapshot["paid_start"]), int(snapshot["paid_size"])
        paid = snapshot.isel(payment=slice(start, start + size))
        after = paid["paid_next_state"].values if "paid_next_state" in paid else None
        kept = RawRewards.of(paid["paid_pair"].values, paid["paid"].values, after)
    return Experience(transition_counts, snapshot["visits"].values, rewards, log_rewards, kept, space)
