"""Fitting a prior to experience."""

import functools
import html
import math
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import lax

from ..core.checks import require_memory, whole_number
from ..core.experience import Experience
from ..core.mdp import MDP
from ..core.parallel import on_cores
from ..core.rewards import full_size
from ..core.runtime import Array, aligned_empty, root_key, to_host, x64
from . import population
from .datatree import CHAINS, Draws, Observed, datatree
from .examination import arrows, by_pair, estimates, narrowing
from .health import Health
from .likelihood import KNOWN
from .marginals import Belief
from .model import Conditioned, Model
from .predictive import predictive_checks
from .prior import Prior, analyse
from .tracing import PriorFunction, trace

_POPULATION = 256
_MOVES = 3


class Posterior:
    """A prior conditioned on experience. `health` describes the sampler, and is None where none was needed."""

    @x64
    def __init__(self, prior: Prior, experience: Experience, seed: int = 0) -> None:
        prior.require_learnable()
        self.prior, self.experience, self._seed = prior, prior.accept(experience), whole_number("seed", seed, 0)
        self._seen = prior.model.trimmed(self.experience)
        self.health: Health | None = None
        if prior.model.latents:
            rng = np.random.default_rng(seed)
            chains = population.start(prior.model, self._seen, rng, _POPULATION)
            self._population, _, self.health = population.refit(
                prior.model, chains, self._seen, 2 * _POPULATION, rng, _MOVES
            )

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
        return self._draw(n, seed)[0]

    def sample_sites(self, n: int, seed: int = 0) -> dict[str, np.ndarray]:
        """The values of the prior's sites, deterministic ones included, behind `sample(n, seed)`."""
        return site_values(self.prior, *self._draw(n, seed))

    @x64
    def to_datatree(self, draws: int | None = None, seed: int = 0, observations: int = 2000) -> xr.DataTree:
        """For ArviZ: the posterior, the prior, their predictions, the log likelihood and the sampler's statistics.

        Args:
            draws: in 4 chains. By default 2,000, or as many as fit in about 250 MB, but at least 16.
            observations: the predictive and log likelihood groups hold this many transitions at most, chosen at
                random, and as many rewards if they are learnt and were kept. The posterior rests on them all.
        """
        model, most = self.prior.model, whole_number("observations", observations)
        if draws is None:
            draws = int(np.clip(2**23 // math.prod(self.prior.declared.shape), 16, 2000))
        count = CHAINS * -(-whole_number("draws", draws) // CHAINS)
        after = self._draw(count, seed)
        belief = Belief.prior(model, self._seen, count, np.random.default_rng([self._seed, seed, 2]))
        before = *draw_mdps(model, belief.experience, root_key(self._seed, seed, 2), belief.positions), belief.positions
        stats = {"lp": Belief(model, self._seen, after[2]).log_density()} if model.latents else {}
        if not (self.health and self.health.divergences):  # the sampler counts them, without saying which draws
            stats["diverging"] = np.zeros(count, bool)
        observed = Observed.of(self.experience, most, self.prior.family is not KNOWN)
        posterior, prior = (Draws(each[0], site_values(self.prior, *each)) for each in (after, before))
        tree = datatree(self.prior, posterior, prior, observed, stats, seed)
        tree["sample_stats"].attrs.update(self.health._asdict() if self.health else {})
        return tree

    @functools.cached_property
    @x64
    def inspection(self) -> dict[str, xr.Dataset]:
        """The measurements behind `cp.diagnostics`, made on first use."""
        model, rng = self.prior.model, np.random.default_rng([self._seed, 3])
        belief = Belief(model, self._seen, self._population.chains.position if model.latents else np.zeros((1, 0)))
        return {
            "checks": predictive_checks(belief, self.experience, rng),
            "narrowing": narrowing([belief], rng),
            "estimates": estimates(belief, rng),
            "pairs": by_pair(belief, rng),
            "arrows": arrows(model.space, belief.mean_rows()),
        }

    def __repr__(self) -> str:
        return f"Posterior(route={self.route!r}, {self.experience})"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>{self.routes.to_html(border=0)}"

    @x64
    def _draw(self, n: int, seed: int) -> tuple[MDP, dict[str, Array], np.ndarray]:
        n, model = whole_number("n", n), self.prior.model
        path = (whole_number("seed", seed, 0), 1)
        require_memory(16.0 * n * math.prod(model.space.support.shape), f"a batch of {n:,} MDPs", "draw fewer at once")
        positions = np.zeros((n, 0))
        if model.latents:
            rng = np.random.default_rng([self._seed, *path])
            rounds = population.refit(model, self._population, self._seen, n, rng, _MOVES)[1]
            positions = rounds.swapaxes(0, 1).reshape(-1, model.dimension)  # a chain's draws stay together
            positions = positions[np.linspace(0, len(positions) - 1, n).round().astype(int)]
        mdps, drawn = draw_mdps(model, self._seen, root_key(self._seed, *path), positions)
        return MDP.assemble(self.prior.named, mdps.rows, mdps.payoffs), drawn, positions


def fit(prior: PriorFunction, experience: Experience, seed: int = 0, *, inference: str = "auto") -> Posterior:
    """Condition a prior on experience: exactly where it is conjugate, by NUTS where not or if `inference="nuts"`."""
    return Posterior(analyse(prior, inference), experience, seed)


def draw_mdps(model: Model, experience: Experience, key: Array, positions: np.ndarray) -> tuple[MDP, dict[str, Array]]:
    """One MDP for each position, as a batch on the host, and the reward parameters drawn for each."""
    count, block = len(positions), max(1, min(64, 2**16 // math.prod(model.space.support.shape)))
    posterior = _given(model, experience)
    shapes = _draw_block.eval_shape(posterior, key, 0, positions[[0] * block])
    rows, payoffs, drawn = batch = jax.tree.map(lambda x: aligned_empty((count, *x.shape[1:]), x.dtype), shapes)

    def fill(start: int) -> None:
        size, own = min(block, count - start), positions.take(range(start, start + block), 0, mode="clip")
        made = _draw_block(posterior, key, start, own)
        for whole, part in zip(jax.tree.leaves(batch), jax.tree.leaves(made), strict=True):
            whole[start : start + size] = np.asarray(part)[:size]

    on_cores(fill, range(0, count, block))
    return MDP.assemble(to_host(model.space), rows, payoffs), drawn


_given = jax.jit(Model.given)


@jax.jit
def _draw_block(posterior: Conditioned, key: Array, start: Array, positions: Array) -> Any:
    def draw(index: Array) -> Any:
        mdp, drawn = posterior.draw_normalised(jax.random.fold_in(key, start + index), positions[index])
        return mdp.rows, full_size(mdp.payoffs, mdp.space.shape), drawn

    return lax.map(draw, np.arange(len(positions)))


@x64
def site_values(prior: Prior, mdps: MDP, drawn: dict[str, Array], positions: np.ndarray) -> dict[str, np.ndarray]:
    """Every site's value, for a batch that `draw_mdps` gave."""
    model, roles = prior.model, prior.routing.roles
    exact = {name: drawn[role] for role, name in roles.items() if role != "rows"}
    if "rows" in roles:
        exact[roles["rows"]] = prior.declared.adopt(model.space.support, mdps.rows)

    def sites(exact: dict[str, Array], position: Array) -> dict[str, Array]:
        values = exact | (model.latents.at(position).values if model.latents else {})
        return trace(prior.function, lambda name, _: values[name].reshape(prior.shapes[name])).values

    return to_host(jax.jit(jax.vmap(sites))(exact, positions)) if prior.shapes else {}
