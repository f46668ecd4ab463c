"""A run on disk: one netCDF file, with the settings at its root and a group for each kind of result."""

import json
import os
from collections.abc import Hashable
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from ..core.experience import Experience, Moments, Observations
from ..core.files import replacing
from ..core.space import Space
from ..core.support import Support
from .study import Outcome, Study, Task

FORMAT_VERSION = 1

_PAIR = ("state", "action")
_MOMENTS = ("rewards", "log_rewards")


def write(
    path: str | os.PathLike[str], data: xr.Dataset, settings: dict[str, Any], groups: dict[str, xr.Dataset]
) -> None:
    header = xr.Dataset(
        attrs={"format": "cpsrl run", "format_version": FORMAT_VERSION, "settings": json.dumps(settings)}
    )
    write_tree(path, xr.DataTree.from_dict({"/": header, "regret": data} | groups))


def write_tree(path: str | os.PathLike[str], tree: xr.DataTree) -> None:
    """As netCDF, with the larger numeric arrays compressed."""
    packed = {"zlib": True, "complevel": 1}
    encoding = {
        group.path: {name: packed for name, x in group.data_vars.items() if x.size > 1000 and x.dtype.kind in "biuf"}
        for group in tree.children.values()
    }
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf", encoding=encoding)


def read(path: str | os.PathLike[str]) -> tuple[xr.Dataset, dict[str, Any], dict[str, xr.Dataset]]:
    """What `write` was given."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist") from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or is not a saved run: {error}") from None
    if tree.attrs.get("format") != "cpsrl run":
        raise ValueError(f"{path} is not a saved run")
    if (version := tree.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade cpsrl-ppl"
        )
    groups = {name: child.to_dataset().drop_encoding() for name, child in tree.children.items()}
    if "regret" not in groups:
        raise ValueError(f"{path} is damaged: it holds no regret")
    return groups.pop("regret"), json.loads(tree.attrs["settings"]), groups


def pack_space(space: Space) -> xr.Dataset:
    """Names that are not text, numbers or tuples of them come back as text."""
    support = space.support
    variables = {
        "initial": ("state", space.initial),
        "terminal": ("state", space.terminal),
        "allowed": (_PAIR, space.allowed),
        "mask": ((*_PAIR, "slot"), np.array(support.mask)),
    } | ({} if support.is_dense else {"successors": ((*_PAIR, "slot"), support.successors)})
    return xr.Dataset(variables, attrs={"names": json.dumps([space.state_names, space.action_names], default=str)})


def unpack_space(packed: xr.Dataset) -> Space:
    def hashable(name: Any) -> Hashable:
        return tuple(map(hashable, name)) if isinstance(name, list) else name

    S, A, _ = packed["mask"].shape
    successors = packed["successors"].values if "successors" in packed else Support.full(S, A).successors
    initial, allowed, terminal = (packed[name].values for name in ("initial", "allowed", "terminal"))
    names: Any = hashable(json.loads(packed.attrs["names"]))
    return Space(Support(successors, packed["mask"].values), initial, allowed, terminal, *names)


def pack_snapshots(study: Study, outcomes: dict[Task, Outcome]) -> xr.Dataset:
    """The experience at each checkpoint. Counts are sparse, and a run's single rewards are stored once."""
    axes: dict[str, Any] = {
        "strategy": list(study.strategies),
        "agents": study.agents,
        "replication": range(min(study.inspected, study.replications)),
        "step": study.checkpoints,
    }
    shape = tuple(len(labels) for labels in axes.values())
    runs = [
        [snapshot.experience for snapshot in outcomes[Task(name, n, r)].snapshots]
        for name in axes["strategy"]
        for n in axes["agents"]
        for r in axes["replication"]
    ]
    seen = [experience for run in runs for experience in run]

    def stacked(values: list[Any]) -> tuple[tuple[str, ...], np.ndarray]:
        array = np.array(values)
        return (*axes, *_PAIR[: array.ndim - 1]), array.reshape(shape + array.shape[1:])

    cells = [np.flatnonzero(each.tallies) for each in seen]
    variables: dict[str, Any] = {
        "visits": stacked([each.visits for each in seen]),
        "cells_stop": stacked(list(np.cumsum([len(each) for each in cells]))),
        "cells_size": stacked([len(each) for each in cells]),
        "cell": ("entry", np.concatenate(cells)),
        "count": ("entry", np.concatenate([e.tallies.ravel()[c] for e, c in zip(seen, cells, strict=True)])),
    }
    for name in _MOMENTS:
        for part in fields(Moments) if getattr(seen[0], name) else ():
            variables[f"{name}_{part.name}"] = stacked([getattr(getattr(each, name), part.name) for each in seen])
    if kept := [run[-1].observations for run in runs if run[-1].observations]:
        starts = np.cumsum([0, *(each.size for each in kept[:-1])])
        variables |= {
            "paid_start": stacked(list(np.repeat(starts, shape[-1]))),
            "paid_size": stacked([each.observations.size for each in seen if each.observations]),
            "paid_pair": ("payment", np.concatenate([each.pairs[: each.size] for each in kept])),
            "paid": ("payment", np.concatenate([each.values[: each.size] for each in kept])),
        }
    return xr.Dataset(variables, axes)


def unpack_experience(snapshot: xr.Dataset, space: Space) -> Experience:
    """From one checkpoint of `pack_snapshots`."""
    tallies, stop = np.zeros(space.support.shape, np.int64), int(snapshot["cells_stop"])
    entries = snapshot.isel(entry=slice(stop - int(snapshot["cells_size"]), stop))
    tallies.flat[entries["cell"].values] = entries["count"].values
    rewards, log_rewards = (
        Moments(*(snapshot[f"{name}_{part.name}"].values for part in fields(Moments)))
        if f"{name}_count" in snapshot
        else None
        for name in _MOMENTS
    )
    kept = None
    if "paid" in snapshot:
        start, size = int(snapshot["paid_start"]), int(snapshot["paid_size"])
        paid = snapshot.isel(payment=slice(start, start + size))
        kept = Observations(paid["paid_pair"].values, paid["paid"].values, np.int64(size))
    return Experience(space, tallies, snapshot["visits"].values, rewards, log_rewards, kept)
