"""Simulation-based calibration (Talts et al. 2018) of the worlds that agents plan in.

If the true MDP comes from the prior, then given any history it is just one more draw from the posterior, however the
team chose its actions. So its rank among the agents' worlds is uniform, for any function of an MDP and the history.
"""

import html
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy
import xarray as xr
from scipy.special import rel_entr
from tqdm import tqdm

from ..analysis.contraction import optima
from ..analysis.marginals import DRAWS
from ..inference.draws import sampled_sites
from ..inference.prior import compile_prior
from ..planning.world import World
from ..ppl.tracing import PriorFunction
from ..runners.compiled.truth import Drawn
from ..runners.sweep.study import Study, total_steps
from ..runners.sweep.tasks import Task
from ..runtime.arrays import Array, to_host, with_float64
from ..runtime.checks import whole_number
from ..runtime.limits import cores
from ..runtime.streams import Stream
from ..spec.groups import unstack
from ..spec.statistics import Statistics
from ..spec.support import Support
from ..team.config import TeamConfig
from ..team.planning import Requests, plan_agents
from ..team.protocols import Episodic, TeamProtocol, checked_protocol
from ..team.strategies import Strategy, Thompson, strategy_of

FALSE_ALARM = 0.01
_ENTRIES = 4  # of each site


@dataclass(frozen=True, eq=False)
class Calibration:
    """`ranks` are uniform between 0 and 1 if all is well, by replication, `step` and quantity."""

    ranks: xr.DataArray

    def summary(self) -> pd.DataFrame:
        """By step and quantity, as normal scores: the truth's mean (0) and spread (1), and a p-value for uniformity.

        A spread above 1 means that the agents are overconfident.
        """
        ranks, count = self.ranks.values, self.ranks.sizes["replication"]
        scores = scipy.stats.norm.ppf(ranks)
        shift, squares = scores.mean(0), (scores**2).sum(0)
        tests = [
            2 * scipy.stats.norm.sf(abs(shift) * np.sqrt(count)),
            2 * np.minimum(scipy.stats.chi2.cdf(squares, count), scipy.stats.chi2.sf(squares, count)),
            scipy.stats.kstest(ranks, "uniform", axis=0).pvalue,
        ]
        p_value = np.minimum(len(tests) * np.min(tests, 0), 1)
        columns = {"shift": shift, "spread": np.sqrt(squares / count), "p_value": p_value}
        table = pd.DataFrame({name: x.ravel() for name, x in columns.items()}, self.ranks[0].to_series().index)
        return table.assign(flagged=table["p_value"] * len(table) < FALSE_ALARM)

    @property
    def p_value(self) -> float:
        """Of all the tests together, by Bonferroni's bound."""
        each = self.summary()["p_value"]
        return float(min(each.min() * len(each), 1))

    @property
    def passed(self) -> bool:
        """False for at most 1% of correct samplers."""
        return self.p_value >= FALSE_ALARM

    def __repr__(self) -> str:
        step, quantity = self.summary()["p_value"].idxmin()
        worst = "" if self.passed else f", worst for {quantity} after {step} steps"
        outcome = "passed" if self.passed else "FAILED"
        return f"Calibration({outcome}, p={self.p_value:.2g}, {self.ranks.sizes['replication']} replications{worst})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.summary().to_html(float_format='{:.3g}'.format, border=0)}"


@with_float64
def calibrate(
    prior: PriorFunction,
    protocol: TeamProtocol = Episodic(10),  # noqa: B008
    *,
    agents: int = 4,
    episodes: int | None = None,
    steps: int | None = None,
    replications: int = 100,
    seed: int = 0,
    strategy: str | Strategy = "thompson",
    inference: str = "auto",
    progress: bool | None = None,
) -> Calibration:
    """Test that agents in `simulate` get true posterior draws, in the first, the middle and the last episode.

    A continuing team is made to replan at its first, middle and last step. The truth is ranked among 59 worlds: the
    agents' own, and in a smaller team those that further agents would have had. The run lasts 9 episodes or 100 steps
    by default, and the other arguments are those of `simulate`. With groups, replication r tests group r mod G.
    """
    protocol, chosen = checked_protocol(protocol), strategy_of(strategy)
    if episodes is None and steps is None:
        steps = 9 * protocol.stages if isinstance(protocol, Episodic) else 100
    steps, unit = total_steps(protocol, episodes, steps), protocol.stages
    replications, agents = whole_number("replications", replications, 10), whole_number("agents", agents)
    if not isinstance(chosen, Thompson) or type(chosen).remember is not Strategy.remember:
        raise ValueError(
            f"only a strategy that plans in a fresh posterior draw can be calibrated, not {chosen.label!r}"
        )
    seed = whole_number("seed", seed, 0)
    study = Study.of(compile_prior(prior, inference), protocol, None, [chosen], [agents], steps, 1, seed, [])
    stops = sorted({0, (steps // unit - 1) // 2 * unit, steps - unit})

    tasks = [Task(next(iter(study.strategies)), agents, r) for r in range(replications)]
    with ThreadPoolExecutor(cores()) as pool:
        results = pool.map(lambda task: _ranks(study, task, stops), tasks)
        found = list(tqdm(results, "calibrating", replications, disable=None if progress is None else not progress))
    table = [[list(stop.values()) for stop in each] for each in found]
    labels = {"replication": list(range(replications)), "step": stops, "quantity": list(found[0][0])}
    return Calibration(xr.DataArray(table, labels, name="rank"))


@with_float64
def _ranks(study: Study, task: Task, stops: list[int]) -> list[dict[str, float]]:
    simulation, drawn = study.begin(task)
    assert drawn is not None
    config, group = simulation.config, task.replication % study.prior.space.group_count
    if config.groups is not None:
        config = replace(config, groups=np.full(DRAWS, group))
    truth = unstack(drawn.mdp)[group] if drawn.mdp.space.groups else drawn.mdp
    rng, result = Stream.CALIBRATION.generator(study.seed, task.replication), []
    for stop in stops:
        while simulation.time < stop:
            simulation.advance(stop)
        simulation.state = simulation.state._replace(clock=simulation.state.clock.ending_if(True))
        seen = jax.tree.map(np.array, simulation.state.statistics)
        simulation.advance(stop + 1)
        positions = np.zeros((DRAWS, 0)) if simulation.positions is None else simulation.positions[:DRAWS]
        worlds = to_host(received_worlds(config, seen, simulation.state.clock.epoch, positions))
        own = seen.of_group(group, len(truth.initial))
        values = _quantities(study, drawn._replace(mdp=truth), own, positions, *worlds)
        result.append({name: _rank(each, rng) for name, each in values.items()})
    return result


@jax.jit
def received_worlds(config: TeamConfig, statistics: Statistics, epoch: Array, positions: Array) -> tuple[Array, Array]:
    """The rows and the mean rewards of the worlds in which the first few agents plan, one for each position."""
    count, space = len(positions), config.model.space.member

    def keep(world: World) -> tuple[tuple[Array, Array], Array]:
        world = world.as_float64()
        rows = world.weights * world.scale[..., None]
        if rows.shape != space.support.shape:  # short lists, in place of dense rows
            rows = Support(world.successors, jnp.ones(rows.shape, bool)).expand(rows)
        return (rows, jnp.where(space.playable, world.rewards, 0.0)), jnp.array(True)

    requests = Requests(jnp.arange(count), positions, None, jnp.ones(1, bool), None)
    blank = jnp.zeros((count, *space.support.shape)), jnp.zeros((count, *space.shape))
    return plan_agents(replace(config, width=1), statistics, epoch, requests, count, blank, keep).policies


def _quantities(
    study: Study, truth: Drawn, seen: Statistics, positions: np.ndarray, rows: np.ndarray, rewards: np.ndarray
) -> dict[str, np.ndarray]:
    """The quantities to rank, for the truth and then each world. The misfits catch a sampler that ignores data."""
    space, possible, paid = study.prior.model.space.member, study.prior.space.member.support.mask, seen.rewards
    rows, rewards = (
        np.concatenate([truth.mdp.rows[None], rows]),
        np.concatenate([truth.mdp.mean_rewards[None], rewards]),
    )
    uncertain = possible.sum(-1) > 1
    s, a = np.unravel_index(np.where(space.playable, uncertain * (seen.visits + 1), -1).argmax(), space.shape)
    values = {
        "optimal value": np.asarray(optima(space, rows, rewards, study.protocol)),
        "busiest row": rows[:, s, a, possible[s, a].argmax()],
        "busiest reward": rewards[:, s, a],
        "misfit of rows": rel_entr(seen.transition_counts, seen.visits[..., None] * rows.clip(1e-300)).sum((1, 2, 3)),
    }
    if paid:
        values["misfit of rewards"] = (paid.count * (paid.mean - rewards) ** 2).sum((1, 2))
    if sampled := study.prior.routing.sampled:
        assert study.prior.model.latents is not None
        sites = sampled_sites(study.prior.model.latents, np.vstack([truth.position, positions]))
        for name in sampled:
            size = sites[name].shape[1]
            for i in np.unique(np.linspace(0, size - 1, _ENTRIES).astype(int)):
                values[f"site {name}[{i}]" if size > 1 else f"site {name}"] = sites[name][:, i]
    return values


def _rank(values: np.ndarray, rng: np.random.Generator) -> float:
    """The first value's rank, between 0 and 1. Values within float32's rounding tie, and ties break at random."""
    tied = np.isclose(values, values[0], rtol=1e-5, atol=1e-12)
    return float(((values < values[0])[~tied].sum() + rng.random() * tied.sum()) / len(values))
