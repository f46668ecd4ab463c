"""Fitting a prior to experience."""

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
from ..core.rewards import full_size
from ..core.runtime import Array, root_key, to_host, x64
from . import population
from .health import Health
from .model import Model
from .prior import Prior, analyse
from .tracing import PriorFunction, trace

_CHAINS = 256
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
            chains = population.start(prior.model, self._seen, rng, _CHAINS)
            self._population, _, self.health = population.refit(
                prior.model, chains, self._seen, 2 * _CHAINS, rng, _MOVES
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

    def to_datatree(self, draws: int = 2000, seed: int = 0) -> xr.DataTree:
        """The sites as ArviZ expects them, in 4 chains."""
        length = -(-whole_number("draws", draws) // 4)
        variables = {
            name: (("chain", "draw", *self._dims(name, value.shape[1:])), value.reshape(4, length, *value.shape[1:]))
            for name, value in self.sample_sites(4 * length, seed).items()
        }
        data = xr.Dataset(variables)
        states, actions = (
            pd.Index(names, tupleize_cols=False) for names in (self.prior.space.states, self.prior.space.actions)
        )
        labels = {"chain": range(4), "draw": range(length), "state": states, "action": actions, "next_state": states}
        return xr.DataTree.from_dict(
            {"posterior": data.assign_coords({d: labels[d] for d in labels if d in data.dims})}
        )

    def __repr__(self) -> str:
        return f"Posterior(route={self.route!r}, {self.experience})"

    def _dims(self, name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
        S, A = self.prior.space.shape
        known: dict[Any, tuple[str, ...]] = {(S, A): ("state", "action"), (S, A, S): ("state", "action", "next_state")}
        return known.get(shape, tuple(f"{name}_dim_{i}" for i in range(len(shape))))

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
    count, block = len(positions), max(1, min(64, 2**14 // math.prod(model.space.support.shape)))
    model, experience = jax.device_put((model, experience))
    padded = np.resize(positions, (-(-count // block) * block, positions.shape[1]))
    blocks = [to_host(_draw_block(model, experience, key, i, padded[i : i + block])) for i in range(0, count, block)]
    rows, payoffs, drawn = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *blocks)
    return MDP.assemble(to_host(model.space), rows, payoffs), drawn


@jax.jit
def _draw_block(model: Model, experience: Experience, key: Array, start: Array, positions: Array) -> Any:
    posterior = model.given(experience)

    def draw(index: Array) -> Any:
        mdp, drawn = posterior.draw_normalised(jax.random.fold_in(key, start + index), positions[index])
        return mdp.rows, full_size(mdp.payoffs, model.space.shape), drawn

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

    return to_host(jax.jit(jax.vmap(sites))(exact, positions))
