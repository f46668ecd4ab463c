"""The names under which files hold statistics. They belong to the format, and not to our classes."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..spec.statistics import Moments, RawRewards, Statistics
from .archive import Arrays


def pack_moments(name: str, moments: Moments | None) -> Arrays:
    if moments is None:
        return {}
    return {f"{name}_count": moments.count, f"{name}_mean": moments.mean, f"{name}_deviation": moments.sum_sq_dev}


def unpack_moments(name: str, arrays: Mapping[Any, Any]) -> Moments | None:
    if f"{name}_count" not in arrays:
        return None
    return Moments(*(np.asarray(arrays[f"{name}_{part}"]) for part in ("count", "mean", "deviation")))


def pack_statistics(statistics: Statistics) -> Arrays:
    arrays = {"counts": statistics.transition_counts, "visits": statistics.visits}
    arrays |= pack_moments("rewards", statistics.rewards) | pack_moments("log_rewards", statistics.log_rewards)
    if statistics.raw_rewards:
        columns = zip(("paid_pair", "paid", "paid_next_state"), statistics.raw_rewards.used, strict=True)
        arrays |= {name: column for name, column in columns if column is not None}
    return arrays


def unpack_statistics(arrays: Arrays) -> Statistics:
    raw = (
        RawRewards.of(arrays["paid_pair"], arrays["paid"], arrays.get("paid_next_state")) if "paid" in arrays else None
    )
    moments = unpack_moments("rewards", arrays), unpack_moments("log_rewards", arrays)
    return Statistics(arrays["counts"], arrays["visits"], *moments, raw)


def pack_memories(memories: Any) -> Arrays:
    """The arrays of any pytree, such as a strategy's memory or a sharing rule's channel, named by their paths in it."""
    return {_path(path): leaf for path, leaf in jax.tree.leaves_with_path(memories)}


def unpack_memories(arrays: Arrays, like: Any) -> Any:
    if {name: x.shape[1:] for name, x in pack_memories(like).items()} != {n: x.shape[1:] for n, x in arrays.items()}:
        raise ValueError("the strategy no longer remembers what it did when this was saved")
    return jax.tree.map_with_path(lambda path, _: arrays[_path(path)], like)


def _path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
