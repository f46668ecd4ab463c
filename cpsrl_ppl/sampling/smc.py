"""Sequential Monte Carlo: a population of chains that persists between refits. `tempering.py` does each refit."""

from dataclasses import dataclass

import jax
import numpy as np

from ..inference.model import Model
from ..runtime.blas import single_threaded_blas
from ..spec.statistics import Statistics
from ..storage.archive import Arrays, nested, under
from ..storage.records import pack_statistics, unpack_statistics
from .base import Evidence, Health, Refit, Sampler, Trace
from .density import Chains, TemperedDensity
from .evidence import bridge
from .gaussians import Gaussians
from .metric import Metric
from .mixing import count_distinct
from .tempering import SMCState, Tempering
from .trajectory import COHORT

_GOOD_BRIDGE = 0.15  # above this error, the tempering's own estimate of the evidence may be the better one


@dataclass(frozen=True)
class SMC(Sampler):
    chains: int
    moves: int  # the fewest that each chain makes between its draws

    def init(
        self, model: Model, like: Statistics, rng: np.random.Generator, stratum: np.ndarray | None = None
    ) -> SMCState:
        assert model.latents is not None
        nothing, d = like.cleared(), model.latents.layout.continuous
        density = TemperedDensity.of(model, nothing, nothing, False)
        chains = density.chains_at(model.latents.draw(rng, self.chains, stratum), 0.0)
        return SMCState(chains, nothing, False, Metric.unit(d), max(d, 1) ** -0.25, 0, None, 0, Evidence(0.0, 0.0))

    @single_threaded_blas()
    def update(
        self, model: Model, state: SMCState, statistics: Statistics, count: int, rng: np.random.Generator
    ) -> Refit:
        assert model.latents is not None
        size = len(state.chains.position)
        rounds = -(-count // size)
        if _is_prior(model, statistics):
            draws, health = model.latents.draw(rng, rounds * size), Health(ess=rounds * size)
        else:
            density = TemperedDensity.of(model, state.statistics, statistics, state.has_factors)
            run = Tempering(density, state, int(statistics.visits.sum()), rng, self.moves)
            draws, health = np.concatenate([run.next_round() for _ in range(rounds)]), run.health
            state = run.state(statistics)
        distinct = count_distinct(draws) if model.latents.layout.continuous else len(draws)
        return Refit(state, draws.reshape(rounds, size, -1), health._replace(distinct=distinct, draws=len(draws)))

    def trace(self, model: Model, state: SMCState, chains: int, draws: int, rng: np.random.Generator) -> Trace:
        assert model.latents is not None
        density = _density_of(model, state)
        if _is_prior(model, state.statistics):
            drawn = density.chains_at(model.latents.draw(rng, chains * draws), 1.0)
            stats = {"lp": -drawn.potential.reshape(chains, draws), "diverging": np.zeros((chains, draws), bool)}
            return Trace(drawn.position.reshape(chains, draws, -1), stats)
        run = Tempering(density, state._replace(chains=state.chains.take(slice(COHORT))), 0, rng, self.moves)
        run.beta, run.metric = 1.0, state.metric.adapted(state.chains)
        tuning, steps = run.tuning(), []
        for _ in range(draws):
            stats = {"diverging": np.zeros(COHORT, bool)}
            for info in run.move(tuning):
                stats = {"diverging": info.diverged, "energy": info.energy, "tree_depth": info.depth}
            steps.append(Trace(run.chains.position, stats | {"lp": -run.chains.potential}))
        return jax.tree.map(lambda *each: np.stack(each, 1)[:chains], *steps)

    def log_evidence(self, model: Model, state: SMCState, rng: np.random.Generator) -> Evidence:
        if _is_prior(model, state.statistics):
            return Evidence(0.0, 0.0)
        found = bridge(_density_of(model, state), state.chains, state.metric, state.modes, 4 * self.chains, rng)
        return found if found.error <= max(_GOOD_BRIDGE, state.evidence.error) else state.evidence

    def pack(self, state: SMCState) -> Arrays:
        modes = state.modes
        return nested(
            position=state.chains.position,
            potential=state.chains.potential,
            gradient=state.chains.gradient,
            data=pack_statistics(state.statistics),
            has_factors=state.has_factors,
            scale=state.metric.scale,
            covariances=state.metric.covariances,
            step_size=state.step_size,
            acceptance_level=state.acceptance_level,
            modes={"means": modes.means, "factors": modes.factors, "log_weights": modes.log_weights} if modes else None,
            searched_at=state.searched_at,
            evidence=[state.evidence.value, state.evidence.error],
        )

    def unpack(self, arrays: Arrays) -> SMCState:
        modes = under(arrays, "modes")
        return SMCState(
            Chains(arrays["position"], arrays["potential"], arrays["gradient"]),
            unpack_statistics(under(arrays, "data")),
            bool(arrays["has_factors"]),
            Metric(arrays["scale"], arrays["covariances"]),
            float(arrays["step_size"]),
            int(arrays["acceptance_level"]),
            Gaussians(modes["means"], modes["factors"], modes["log_weights"]) if modes else None,
            int(arrays["searched_at"]),
            Evidence(*arrays["evidence"].tolist()),
        )


def _is_prior(model: Model, statistics: Statistics) -> bool:
    """Whether plain draws from the sites are draws from the posterior."""
    assert model.latents is not None
    return not (model.latents.has_factor or model.latents.layout.enumerated_sites or statistics.visits.any())


def _density_of(model: Model, state: SMCState) -> TemperedDensity:
    return TemperedDensity.of(model, state.statistics, state.statistics, True)
