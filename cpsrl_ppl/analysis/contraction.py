"""Measuring the posterior at each checkpoint against the truth: its spread, its error and its intervals' coverage."""

import functools
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import lax

from ..inference.draws import sampled_sites
from ..ppl.mixtures import CANDIDATE
from ..runners.compiled.environment import SimulatedEnv
from ..runners.sweep.study import Study
from ..runners.sweep.tasks import Outcome, Snapshot, Task
from ..runtime.arrays import Array, to_host, wide_jit
from ..runtime.parallel import on_cores
from ..runtime.streams import Stream, systematic_sample
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..team.protocols import Episodic, TeamProtocol
from .marginals import DRAWS, PosteriorParticles

ROWS, UNVISITED, REWARDS, VALUE = "rows", "unvisited rows", "rewards", "optimal value"
COVERAGE = 0.9
_TAIL = round((DRAWS + 1) * (1 - COVERAGE) / 2)
_BUDGET = 3e9  # in multiplications of a Bellman backup, of which drawing a cell costs about 60
_SAMPLED_CELLS = 2**13


class Measure(NamedTuple):
    spread: float  # root mean posterior variance
    error: float  # root mean squared distance from the posterior mean to the truth
    coverage: float  # the share of central 90% intervals that hold the truth


def particles_at(study: Study, outcome: Outcome, snapshot: Snapshot) -> PosteriorParticles:
    positions = np.zeros((1, 0)) if snapshot.positions is None else snapshot.positions
    return PosteriorParticles(study.prior.model_within(study.truth(outcome.drawn)), snapshot.statistics, positions)


def contraction(study: Study, outcomes: dict[Task, Outcome]) -> xr.Dataset:
    """The first strategy's measures by team size, replication and checkpoint, within a fixed budget of work.

    A large MDP is measured in fewer replications. If even one is too much, the optimal value is left out, and a
    sample of the pairs stands for them all.
    """
    strategy, protocol = next(iter(study.strategies)), study.protocol
    S, A, K = study.prior.model.space.support.shape
    own = study.prior.space.member_shape[0]
    solving = protocol.stages * S * A * K if isinstance(protocol, Episodic) else 30 * S * A * K + S * own**2
    work = DRAWS * (60 * S * A * K + solving)
    affordable = int(_BUDGET // (work * len(study.agents) * len(study.checkpoints)))
    replications = sorted({task.replication for task in outcomes})[: max(affordable, 1)]
    axes = {"agents": study.agents, "replication": replications, "step": study.checkpoints}

    def measure_run(task: Task) -> list[dict[str, tuple[float, ...]]]:
        outcome, rng = outcomes[task], Stream.CONTRACTION.generator(study.seed, task.agents, task.replication)
        best = np.asarray(study.solved(outcome.drawn).best).mean() if affordable else None
        return [_measure_all(study, outcome, snapshot, best, rng) for snapshot in outcome.snapshots]

    tasks = [Task(strategy, n, r) for n, r in itertools.product(study.agents, replications)]
    found = [each for run in on_cores(measure_run, tasks) for each in run]
    quantities = list(found[0])
    table = np.reshape([list(each.values()) for each in found], (*map(len, axes.values()), len(quantities), -1))
    variables = {name: ((*axes, "quantity"), table[..., i]) for i, name in enumerate((*Measure._fields, "seen"))}
    data = xr.Dataset(variables, axes | {"quantity": quantities}, {"strategy": strategy, "whole": int(affordable > 0)})
    return data.isel(quantity=np.flatnonzero((data["spread"] > 0).any(list(axes))))


def _measure_all(
    study: Study, outcome: Outcome, snapshot: Snapshot, best: float | None, rng: np.random.Generator
) -> dict[str, tuple[float, ...]]:
    """Each quantity's `Measure`, and the step up to which it has seen the data: for NUTS, that of the last refit.

    Without the true MDP's optimal value, `best`, only a sample of the pairs may be measured.
    """
    truth, belief, now = study.truth(outcome.drawn), particles_at(study, outcome, snapshot), snapshot.step
    model, routing = belief.model, study.prior.routing
    S, A, K = model.space.support.shape
    visits = np.ravel(snapshot.statistics.visits)
    unvisited = np.ravel(model.space.playable) & (visits == 0)
    pairs, by_visits, apart = np.arange(S * A), visits, unvisited
    if best is None and 4 * (size := max(_SAMPLED_CELLS // K, 16)) < S * A:
        # Importance sampling. Much visited pairs have the weight, and rarely visited ones the large spreads, so pairs
        # are drawn by the square root of their visits, and weighted by the other square root.
        order = np.argsort(visits)
        busy = order[systematic_sample(np.sqrt(visits[order]), 3 * size, rng)]
        pairs = np.concatenate([busy, systematic_sample(unvisited, size, rng)])
        by_visits, apart = np.sqrt(visits[pairs]) * (np.arange(4 * size) < 3 * size), unvisited[pairs]
    drawn, true_rows = belief.at(pairs, rng), truth.rows.reshape(-1, K)[pairs]
    refitted = max((step for step, _ in outcome.health if step < now), default=now)
    rows_seen = now if model.transitions or routing.rows_site else refitted
    rewards_seen = now if model.rewards or routing.reward_sites else refitted
    if truth.pays_on_transitions:
        rewards_seen = min(rewards_seen, rows_seen)

    # A probability of exactly 0 or 1 is at the edge of what any posterior allows, so no central interval holds it.
    inside = (true_rows > 0) & (true_rows < 1)
    true_means = truth.mean_rewards.reshape(-1, 1)[pairs]
    result: dict[str, tuple[float, ...]] = {
        ROWS: (*measure(drawn.rows, true_rows, by_visits, inside), rows_seen),
        UNVISITED: (*measure(drawn.rows, true_rows, apart, inside), rows_seen),
        REWARDS: (*measure(drawn.means[..., None], true_means, by_visits), rewards_seen),
    }
    if best is not None:
        values = optima(model.space, drawn.rows.reshape(-1, S, A, K), drawn.means.reshape(-1, S, A), study.protocol)
        found = measure(np.asarray(values)[:, None, None], np.reshape(best, (1, 1)), np.ones(1))
        result[VALUE] = (*found, min(rows_seen, rewards_seen))
    if model.latents:
        true_position = outcome.drawn.position if outcome.drawn else belief.positions[0]
        sites = to_host(sampled_sites(model.latents, np.vstack([true_position, belief.positions[:DRAWS]])))
        for name in (name for name in routing.sampled if CANDIDATE not in name):
            values = 1.0 * sites[name][..., None]
            true_value = values[0] if outcome.drawn else np.full_like(values[0], np.nan)
            result[f"site {name}"] = (*measure(values[1:], true_value, np.ones(values.shape[1])), refitted)
    return result


def measure(draws: np.ndarray, truth: np.ndarray, weights: np.ndarray, judged: Array = True) -> Measure:
    """Compare `draws[DRAWS, M, K]` with `truth[M, K]`, by distances in K dimensions and weighted means over M.

    Coverage counts only the entries that `judged` marks.
    """
    if not weights.any():
        return Measure(np.nan, np.nan, np.nan)
    mean = draws.mean(0)
    varies = np.ptp(draws, axis=0) > 1e-12 * abs(mean)
    spread, error = (
        np.sqrt(np.average(squares.sum(-1), weights=weights))
        for squares in (draws.var(0, ddof=1) * varies, (mean - truth) ** 2)
    )
    counted, slack = weights[:, None] * (varies & judged & np.isfinite(truth)), 1e-13 * abs(truth)
    # An interval includes its ends, which matters where a discrete site makes draws equal the truth.
    held = ((draws <= truth + slack).sum(0) >= _TAIL) & ((draws >= truth - slack).sum(0) >= _TAIL)
    return Measure(spread, error, np.average(held, weights=counted) if counted.any() else np.nan)


@functools.partial(wide_jit, static_argnums=3)
def optima(space: MDPSpec, rows: Array, rewards: Array, protocol: TeamProtocol) -> Array:
    """The optimal value of an episode, or the optimal gain, for each of a batch of rows and mean rewards.

    With groups, it is the mean of theirs.
    """

    def best(parts: tuple[Array, Array]) -> Array:
        solved = SimulatedEnv.of(MDP.assemble(space, *parts), protocol, 1, np.zeros(1, bool))
        return jnp.where(solved.solved, solved.best.mean(), jnp.nan)

    return lax.map(best, (rows, rewards))
