"""Fitting a prior to experience."""

import functools
import html
import math

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.datatree import CHAINS, Observed, datatree
from ..analysis.marginals import PosteriorParticles
from ..analysis.posterior_summaries import summarise_posterior
from ..inference.draws import Draws, draw_mdps, site_values
from ..inference.prior import CompiledPrior, compile_prior
from ..ppl.tracing import PriorFunction
from ..runtime.arrays import with_float64
from ..runtime.checks import whole_number
from ..runtime.limits import require_memory
from ..runtime.streams import Stream
from ..sampling import sampler_for
from ..spec.experience import Experience
from ..spec.mdp import MDP

_CHAINS = 256
_MOVES = 3


class Posterior:
    """A prior conditioned on experience. `health` describes the sampler, and is None where none was needed."""

    @with_float64
    def __init__(self, prior: CompiledPrior, experience: Experience, seed: int = 0) -> None:
        prior.require_learnable()
        self.prior, self.experience, self._seed = prior, prior.accept(experience), whole_number("seed", seed, 0)
        model, rng = prior.model, Stream.FIT.generator(self._seed)
        self._seen, self._sampler = model.trimmed(self.experience), sampler_for(model, _CHAINS, _MOVES)
        start = self._sampler.init(model, self._seen, rng)
        self._fitted = self._sampler.update(model, start, self._seen, 2 * _CHAINS, rng)
        self.health = self._fitted.health

    @property
    def route(self) -> str:
        """`"conjugate"`, `"collapsed"` or `"nuts"`."""
        return self.prior.routing.route

    @property
    def routes(self) -> pd.DataFrame:
        """The route of each site, and why."""
        return self.prior.routes

    def sample(self, n: int, seed: int = 0) -> MDP:
        """A batch of n MDPs."""
        return self._draw(n, seed).mdps

    def sample_sites(self, n: int, seed: int = 0) -> dict[str, np.ndarray]:
        """The values of the prior's sites, deterministic ones included, behind `sample(n, seed)`."""
        return site_values(self.prior, self._draw(n, seed))

    @with_float64
    def to_datatree(self, draws: int | None = None, seed: int = 0, observations: int = 2000) -> xr.DataTree:
        """For ArviZ: the posterior, the prior, their predictions, the log likelihood and the sampler's statistics.

        Args:
            draws: in 4 chains. By default 2,000, or as many as fit in about 250 MB, but at least 16.
            observations: the predictive and log likelihood groups hold this many transitions at most, chosen at
                random, and as many rewards if they are learnt and were kept. The posterior rests on them all.
        """
        model, most = self.prior.model, whole_number("observations", observations)
        if draws is None:
            draws = int(np.clip(2**23 // math.prod(self.prior.traced.rows_shape), 16, 2000))
        count = CHAINS * -(-whole_number("draws", draws) // CHAINS)
        require_memory(
            count * (64.0 * math.prod(self.prior.traced.rows_shape) + 96.0 * min(most, self.experience.visits.sum())),
            f"a tree of {count:,} draws",
            "ask for fewer draws or observations",
        )
        after, path = self._draw(count, seed), (self._seed, seed)
        particles = PosteriorParticles(model, self._seen, after.positions)
        prior = particles.before_data(count, Stream.PRIOR_SITES.generator(*path))
        before = draw_mdps(model, prior.statistics, Stream.PRIOR_MDPS.key(*path), prior.positions)
        stats = {"lp": particles.log_density()} if model.latents else {}
        if not (self.health and self.health.divergences):  # the sampler counts them, without saying which draws
            stats["diverging"] = np.zeros(count, bool)
        observed = Observed.of(self.experience, most, self.prior.learns_rewards)
        tree = datatree(self.prior, after, before, observed, stats, Stream.REPLAYS.generator(*path))
        tree["sample_stats"].attrs.update(self.health._asdict() if self.health else {})
        return tree

    @functools.cached_property
    @with_float64
    def inspection(self) -> dict[str, xr.Dataset]:
        """The measurements behind `cp.diagnostics`, made on first use."""
        particles = PosteriorParticles(self.prior.model, self._seen, self._fitted.draws[-1])
        return summarise_posterior(particles, self.experience, Stream.POSTERIOR_SUMMARIES.generator(self._seed))

    def __repr__(self) -> str:
        return f"Posterior(route={self.route!r}, {self.experience})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.routes.to_html(border=0)}"

    @with_float64
    def _draw(self, n: int, seed: int) -> Draws:
        n, model, path = whole_number("n", n), self.prior.model, (self._seed, whole_number("seed", seed, 0))
        require_memory(16.0 * n * math.prod(model.space.support.shape), f"a batch of {n:,} MDPs", "draw fewer at once")
        refit = self._sampler.update(model, self._fitted.state, self._seen, n, Stream.POSTERIOR_SITES.generator(*path))
        positions = np.concatenate(refit.draws.swapaxes(0, 1)) if model.latents else refit.positions  # by chain
        positions = positions[np.linspace(0, len(positions) - 1, n).round().astype(int)]
        draws = draw_mdps(model, self._seen, Stream.POSTERIOR_MDPS.key(*path), positions)
        return draws._replace(mdps=MDP.assemble(self.prior.named, draws.mdps.rows, draws.mdps.reward_model))


def fit(prior: PriorFunction, experience: Experience, seed: int = 0, *, inference: str = "auto") -> Posterior:
    """Condition a prior on experience: exactly where it is conjugate, by NUTS where not or if `inference="nuts"`."""
    return Posterior(compile_prior(prior, inference), experience, seed)
