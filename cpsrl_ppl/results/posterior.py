"""Fitting a prior to experience."""

import functools
import html
import math

import jax
import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.datatree import CHAINS, datatree
from ..analysis.evidence import log_evidence
from ..analysis.marginals import PosteriorParticles
from ..analysis.observations import Observed
from ..analysis.posterior_summaries import summarise_posterior
from ..inference.draws import Draws, draw_mdps, site_values
from ..inference.prior import CompiledPrior, compile_prior
from ..ppl.tracing import PriorFunction
from ..runtime.arrays import with_float64
from ..runtime.checks import whole_number
from ..runtime.limits import require_memory
from ..runtime.streams import Stream
from ..sampling import sampler_for
from ..sampling.base import Evidence, Health, Trace
from ..sampling.mixing import r_hat_of_sites
from ..spec.experience import Experience
from ..spec.groups import unstack
from ..spec.mdp import MDP

_CHAINS = 256
_MOVES = 3


class Posterior:
    """A prior conditioned on experience."""

    @with_float64
    def __init__(self, prior: CompiledPrior, experience: Experience, seed: int = 0) -> None:
        prior.require_learnable()
        self.prior, self.experience, self.seed = prior, prior.accept(experience), whole_number("seed", seed, 0)
        model, rng = prior.model, Stream.FIT.generator(self.seed)
        self._seen, self._sampler = model.trimmed(self.experience), sampler_for(model, _CHAINS, _MOVES)
        start = self._sampler.init(model, self._seen, rng)
        self._fitted = self._sampler.update(model, start, self._seen, 2 * _CHAINS, rng)
        self.given = experience  # with its own labels, whereas `experience` has the prior's

    @property
    def route(self) -> str:
        """`"conjugate"`, `"enumerated"`, `"gibbs"`, `"collapsed"` or `"nuts"`."""
        return self.prior.routing.route

    @property
    def routes(self) -> pd.DataFrame:
        """The route of each site, and why."""
        return self.prior.routes

    @functools.cached_property
    @with_float64
    def health(self) -> Health | None:
        """The sampler's record, or None if every site is conjugate. Its R-hat is that of `to_datatree`'s chains."""
        health, latents = self._fitted.health, self.prior.model.latents
        if health is None or latents is None:
            return None
        return health._replace(r_hat=r_hat_of_sites(latents, self._usual_trace.positions))

    @property
    def log_evidence(self) -> float:
        """The log probability that the prior gave to the next states and rewards, given the states and actions."""
        return self._evidence.value

    @property
    def log_evidence_error(self) -> float:
        """Its standard error, which is 0 where it is exact."""
        return self._evidence.error

    def sample(self, n: int, seed: int = 0) -> MDP:
        """A batch of n MDPs, or `[n, G]` with groups."""
        return unstack(self.draw(n, seed).mdps)

    def sample_sites(self, n: int, seed: int = 0) -> dict[str, np.ndarray]:
        """The values of the prior's sites, deterministic ones included, behind `sample(n, seed)`."""
        return site_values(self.prior, self.draw(n, seed))

    @with_float64
    def to_datatree(self, draws: int | None = None, seed: int = 0, observations: int = 2000) -> xr.DataTree:
        """For ArviZ: the posterior, the prior, their predictions, the log likelihood and the sampler's statistics.

        Args:
            draws: in 4 chains. By default 2,000, or as many as fit in about 250 MB, but at least 16.
            observations: the predictive and log likelihood groups hold this many transitions at most, chosen at
                random, and as many rewards if they are learnt and were kept. The posterior rests on them all.
        """
        model, most = self.prior.model, whole_number("observations", observations)
        count = self.usual_draws if draws is None else CHAINS * -(-whole_number("draws", draws) // CHAINS)
        require_memory(
            count * (64.0 * math.prod(self.prior.traced.rows_shape) + 96.0 * min(most, self.experience.visits.sum())),
            f"a tree of {count:,} draws",
            "ask for fewer draws or observations",
        )
        path = self.seed, whole_number("seed", seed, 0)
        trace = self._usual_trace if (count, seed) == (self.usual_draws, 0) else self._trace(count, seed)
        positions, stats = jax.tree.map(np.concatenate, trace)
        after = draw_mdps(model, self._seen, Stream.POSTERIOR_MDPS.key(*path), positions)
        prior = PosteriorParticles(model, self._seen, positions).before_data(count, Stream.PRIOR_SITES.generator(*path))
        before = draw_mdps(model, prior.statistics, Stream.PRIOR_MDPS.key(*path), prior.positions)
        observed = Observed.of(self.given, self.prior.space, most, self.prior.learns_rewards)
        tree = datatree(self.prior, after, before, observed, stats, Stream.REPLAYS.generator(*path))
        if model.latents and (health := self._fitted.health):
            health = health._replace(r_hat=r_hat_of_sites(model.latents, trace.positions))
            tree["sample_stats"].attrs.update(health._asdict())
        return tree

    @functools.cached_property
    @with_float64
    def inspection(self) -> dict[str, xr.Dataset]:
        """The measurements behind `cp.diagnostics`, made on first use."""
        return summarise_posterior(self.particles, self.experience, Stream.POSTERIOR_SUMMARIES.generator(self.seed))

    @property
    def particles(self) -> PosteriorParticles:
        return PosteriorParticles(self.prior.model, self._seen, self._fitted.draws[-1])

    def __repr__(self) -> str:
        return f"Posterior(route={self.route!r}, {self.experience})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.routes.to_html(border=0)}"

    @functools.cached_property
    @with_float64
    def _evidence(self) -> Evidence:
        rng = Stream.EVIDENCE.generator(self.seed)
        return log_evidence(self.prior, self.experience, self._sampler, self._fitted.state, rng)

    @property
    def usual_draws(self) -> int:
        """How many draws `to_datatree` takes by default."""
        return CHAINS * int(np.clip(2**23 // CHAINS // math.prod(self.prior.traced.rows_shape), 4, 500))

    @functools.cached_property
    def _usual_trace(self) -> Trace:
        return self._trace(self.usual_draws, 0)

    def _trace(self, count: int, seed: int) -> Trace:
        rng = Stream.TRACE.generator(self.seed, seed)
        return self._sampler.trace(self.prior.model, self._fitted.state, CHAINS, count // CHAINS, rng)

    @with_float64
    def draw(self, n: int, seed: int) -> Draws:
        """What lies behind `sample`, with any groups still stacked."""
        n, model, path = whole_number("n", n), self.prior.model, (self.seed, whole_number("seed", seed, 0))
        require_memory(16.0 * n * math.prod(model.space.support.shape), f"a batch of {n:,} MDPs", "draw fewer at once")
        refit = self._sampler.update(model, self._fitted.state, self._seen, n, Stream.POSTERIOR_SITES.generator(*path))
        draws = draw_mdps(model, self._seen, Stream.POSTERIOR_MDPS.key(*path), refit.positions[:n])
        return draws._replace(mdps=MDP.assemble(self.prior.named, draws.mdps.rows, draws.mdps.reward_model))


def fit(prior: PriorFunction, experience: Experience, seed: int = 0, *, inference: str = "auto") -> Posterior:
    """Condition a prior on experience: exactly where it is conjugate, by NUTS where not or if `inference="nuts"`."""
    return Posterior(compile_prior(prior, inference), experience, seed)
