"""Finished and paused tasks, as the arrays of a resume folder's files."""

import jax
import numpy as np

from ...inference.model import Model
from ...sampling import sampler_for
from ...sampling.base import Health
from ...spec.statistics import Statistics
from ...storage.archive import Arrays, nested, under
from ...storage.records import pack_memories, pack_statistics, unpack_memories, unpack_statistics
from ...team.planning import Plans
from ..compiled.loop import RegretTotals
from ..compiled.simulation import Simulation
from .tasks import Paused, Snapshot

# The order of the columns in a file.
_TOTALS = ("regret", "realised_regret", "epochs", "diversity")
_HEALTH = ("divergences", "r_hat", "ess", "distinct", "tree_depth", "draws", "stages", "moves", "repairs")

type History = tuple[list[tuple[int, Health]], list[Snapshot]]


def pack_totals(totals: RegretTotals) -> np.ndarray:
    return np.array([getattr(totals, name) for name in _TOTALS])


def unpack_totals(array: np.ndarray) -> RegretTotals:
    return RegretTotals(**dict(zip(_TOTALS, array, strict=True)))


def pack_history(health: list[tuple[int, Health]], snapshots: list[Snapshot]) -> Arrays:
    table = [(step, *(getattr(record, name) for name in _HEALTH)) for step, record in health]
    packed = {
        str(i): {"step": each.step, "data": pack_statistics(each.statistics), "positions": each.positions}
        for i, each in enumerate(snapshots)
    }
    return nested(health=table or None, snapshots=packed)


def unpack_history(arrays: Arrays, model: Model, capacity: int) -> History:
    """`capacity` is the number of raw rewards that the run makes room for."""
    health = []
    for step, *values in arrays.get("health", ()):
        fields = {name: type(getattr(Health(), name))(value) for name, value in zip(_HEALTH, values, strict=True)}
        health.append((int(step), Health(**fields)))
    snapshots: list[Snapshot] = []
    while saved := under(arrays, f"snapshots/{len(snapshots)}"):
        statistics = model.trimmed(unpack_statistics(under(saved, "data")), capacity)
        snapshots.append(Snapshot(int(saved["step"]), statistics, saved.get("positions")))
    return health, snapshots


def pack_paused(paused: Paused, model: Model) -> Arrays:
    state = paused.state
    return nested(
        data=pack_statistics(state.statistics),
        clock=state.clock.pack(),
        policies=state.plans.policies,
        memory=pack_memories(state.plans.memories),
        earlier=pack_statistics(state.earlier) if state.earlier else None,
        states=state.states,
        totals=pack_totals(state.totals),
        records=state.records,
        recorded=state.recorded,
        channel=pack_memories(state.channel),
        group_regrets=state.group_regrets,
        sampler=None if paused.sampler_state is None else sampler_for(model).pack(paused.sampler_state),
        positions=paused.positions,
        history=pack_history(paused.health, paused.snapshots),
    )


def unpack_paused(arrays: Arrays, start: Simulation) -> Paused:
    """`start` is the same task before its first step."""
    model, blank = start.config.model, start.state

    def statistics(name: str) -> Statistics:
        return model.trimmed(unpack_statistics(under(arrays, name)), blank.statistics.capacity)

    def rows(saved: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Another machine may have kept more or fewer unused rows."""
        return np.resize(saved, like.shape)

    memories = unpack_memories(under(arrays, "memory"), blank.plans.memories)
    state = blank._replace(
        statistics=statistics("data"),
        clock=blank.clock.unpack(under(arrays, "clock")),
        plans=jax.tree.map(rows, Plans(arrays["policies"], memories, np.False_), blank.plans),
        earlier=statistics("earlier") if blank.earlier else None,
        states=rows(arrays["states"], blank.states),
        totals=unpack_totals(arrays["totals"]),
        records=arrays["records"],
        recorded=arrays["recorded"],
        channel=unpack_memories(under(arrays, "channel"), blank.channel),
        group_regrets=arrays.get("group_regrets"),
    )
    sampler_state = sampler_for(model).unpack(saved) if (saved := under(arrays, "sampler")) else None
    history = unpack_history(under(arrays, "history"), model, blank.statistics.capacity)
    return Paused(state, sampler_state, arrays.get("positions"), *history)
