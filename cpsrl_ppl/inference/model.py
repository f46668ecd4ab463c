"""A prior as compiled code sees it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.experience import Experience
from ..core.mdp import MDP
from ..core.runtime import Array, pytree, static
from ..core.space import Space
from . import sticks
from .beliefs import DirichletRows, RewardBelief, RowBelief
from .latents import Latents, Point
from .likelihood import OBSERVATION_BLOCK
from .sticks import Sticks


@pytree
class Model:
    """A belief is None where it depends on the latent sites. A conjugate model is arrays alone."""

    space: Space
    rows: RowBelief | None
    rewards: RewardBelief | None
    latents: Latents | None = static()
    statistics: tuple[str, ...] = static()  # the reward fields of `Experience` that it learns from

    @property
    def dimension(self) -> int:
        return self.latents.size if self.latents else 0

    @property
    def slots(self) -> int | None:
        """The length of the lists as which its rows can be drawn, if they can."""
        return self.rows.slots if isinstance(self.rows, DirichletRows) else None

    def given(self, experience: Experience) -> "Conditioned":
        """Update what can be updated before any position is known."""
        rows, rewards = (belief and belief.update(experience) for belief in (self.rows, self.rewards))
        return Conditioned(replace(self, rows=rows, rewards=rewards), experience)  # type: ignore[arg-type]

    def log_evidence(self, point: Point, experience: Experience) -> Array:
        """The part of the log likelihood that varies with the latent sites."""
        beliefs = ((self.rows, point.rows), (self.rewards, point.rewards))
        return sum((varying.log_evidence(experience) for fixed, varying in beliefs if fixed is None), jnp.zeros(()))

    def trimmed(self, experience: Experience, room: int = 0) -> Experience:
        """Only the statistics that this model needs, with `room` for at least that many kept rewards."""
        unused = {"rewards", "log_rewards", "observations"} - set(self.statistics)
        experience = replace(experience, space=self.space, **dict.fromkeys(unused))
        if kept := experience.observations:
            capacity = 64 * OBSERVATION_BLOCK  # coarse steps, since each new size is a new compilation
            while capacity < max(room, kept.size):
                capacity *= 4
            if capacity != len(kept.values):
                return replace(experience, observations=kept.with_capacity(capacity))
        return experience


@pytree
class Conditioned:
    """The posterior over MDPs, given a position of the latent sites."""

    model: Model
    experience: Experience

    def beliefs(self, position: Array) -> tuple[Any, Any]:
        model = self.model
        if model.latents is None:
            return model.rows, model.rewards
        point = model.latents.at(position)
        return model.rows or point.rows.update(self.experience), model.rewards or point.rewards.update(self.experience)

    def draw(self, key: Array, position: Array, dtype: Any = np.float64) -> tuple[MDP, dict[str, Array]]:
        """An MDP whose rows are not normalised, and the reward parameters that were drawn for it."""
        rows, rewards = self.beliefs(position)
        rows_key, rewards_key = jax.random.split(key)
        payoffs, drawn = rewards.draw(rewards_key, dtype)
        return MDP.assemble(self.model.space, rows.draw(rows_key, dtype), payoffs), drawn

    @property
    def lists(self) -> Sticks | None:
        return self.model.rows.lists if isinstance(self.model.rows, DirichletRows) else None

    def draw_listed(self, key: Array, position: Array) -> MDP:
        """The MDP that `draw` gives in float32, but with its rows left as lists. They must suffice."""
        assert self.lists is not None
        whole, _ = self.draw(key, position, np.float32)  # compiled code drops its rows, which nothing reads
        support, rows = sticks.draw_lists(jax.random.split(key)[0], self.lists)
        payoffs = support.compress(whole.payoffs) if whole.pays_on_transitions else whole.payoffs
        return MDP.assemble(replace(whole.space, support=support), rows, payoffs)

    def draw_normalised(self, key: Array, position: Array) -> tuple[MDP, dict[str, Array]]:
        mdp, drawn = self.draw(key, position)
        total = mdp.rows.sum(-1, keepdims=True)
        return MDP.assemble(mdp.space, mdp.rows / jnp.where(total > 0, total, 1), mdp.payoffs), drawn
