"""An MDP as the solvers see it: mean rewards, and the expected next value of each action."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array, pytree
from ..spec.mdp import MDP


@pytree
class World:
    weights: Array  # [S, A, K]: rows, not normalised
    scale: Array  # [S, A]: what normalises them
    successors: Array | None  # [S, A, K]; None when slot k is state k
    rewards: Array  # [S, A]; minus infinity masks an action
    terminal: Array  # [S]
    restart: Array | None  # [S]: the distribution of the state after a terminal one; None if those are never left

    @classmethod
    def of(cls, mdp: MDP, *, restarts: bool = False) -> Self:
        total = _row_sums(mdp.rows)
        return cls(
            mdp.rows,
            jnp.where(total > 0, 1 / total, 0),
            None if mdp.support.is_dense else mdp.support.successors,
            jnp.where(mdp.allowed, mdp.mean_rewards, -jnp.inf),
            mdp.terminal,
            mdp.initial if restarts else None,
        )

    def expected(self, values: Array) -> Array:
        """E[values(next state)] for each state and action."""
        ended = values[:, None] if self.restart is None else self.restart.astype(values.dtype) @ values
        return jnp.where(self.terminal[:, None], ended, self.expected_next_value(values))

    def expected_next_value(self, values: Array) -> Array:
        """`expected`, as if no state were terminal."""
        if self.successors is None:
            return _product(self.weights, values) * self.scale
        return _row_sums(self.weights * values[self.successors]) * self.scale

    def action_values(self, values: Array) -> Array:
        """The Bellman backup before its maximum, `[S, A]`."""
        return self.rewards + self.expected(values)

    def under_policy(self, policy: Array) -> Self:
        """The world with one action, the policy's: indices `[S]`, or probabilities `[S, A]`."""
        S = len(policy)
        if policy.ndim == 1:

            def chosen(table: Array) -> Array:
                return None if table is None else table[jnp.arange(S), policy][:, None]

            parts = {name: chosen(getattr(self, name)) for name in ("weights", "scale", "successors", "rewards")}
            return replace(self, **parts)
        mixed = self.weights * (policy * self.scale)[..., None]
        return replace(
            self,
            weights=mixed.sum(1, keepdims=True) if self.successors is None else mixed.reshape(S, 1, -1),
            scale=jnp.ones((S, 1)),
            successors=None if self.successors is None else self.successors.reshape(S, 1, -1),
            rewards=jnp.where(policy > 0, policy * self.rewards, 0).sum(1, keepdims=True),
        )

    def matrix(self) -> Array:
        """The transition matrix `[S, S]` of a world with one action."""
        rows = (self.weights * self.scale[..., None])[:, 0]
        S = len(rows)
        if self.successors is not None:
            rows = jnp.zeros((S, S)).at[jnp.arange(S)[:, None], self.successors[:, 0]].add(rows)
        return jnp.where(self.terminal[:, None], jnp.eye(S) if self.restart is None else self.restart, rows)

    def as_float64(self) -> Self:
        """The same world in float64, with rows that sum to 1 at that precision."""
        weights = lax.optimization_barrier(self.weights.astype(float))  # or it is converted twice
        total = _row_sums(weights)
        return replace(self, weights=weights, scale=jnp.where(total > 0, 1 / total, 0))

    def centred(self) -> Self:
        """A world with the same optimal policies and less rounding: an offset that all rewards share is removed."""
        lowest = jnp.where(self.rewards > -jnp.inf, self.rewards, jnp.inf).min()
        return replace(self, rewards=self.rewards - jnp.clip(0, lowest, self.rewards.max()))


def _product(rows: Array, vector: Array) -> Array:
    return (rows.reshape(-1, len(vector)) @ vector).reshape(rows.shape[:-1])


def _row_sums(rows: Array) -> Array:
    """As a product, which on a CPU is twice as fast as a sum over a short axis."""
    return _product(rows, jnp.ones(rows.shape[-1], rows.dtype))
