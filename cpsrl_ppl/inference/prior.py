"""A user's prior, analysed and checked."""

import functools
import inspect
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.extend.core import jaxpr_as_fun
from numpyro.distributions import Distribution

from ..core.checks import first
from ..core.experience import Experience
from ..core.mdp import MDP
from ..core.runtime import Array, is_traced, to_host, x64
from ..core.space import Space
from ..core.support import Support
from . import likelihood, sticks
from .beliefs import DirichletRows, GivenRewards, GivenRows
from .dependencies import Dependencies
from .latents import Latents, beliefs_of, stand_in
from .model import Model
from .nuts import prior_positions
from .routing import UNLEARNT, Routing, route
from .tracing import PriorFunction, trace


@dataclass(frozen=True, eq=False)
class Prior:
    function: PriorFunction
    model: Model
    space: Space  # the model's, with names, and masked down to the transitions that the prior can produce
    declared: Support  # the layout in which the function itself gives its rows
    routing: Routing
    shapes: dict[str, tuple[int, ...]]  # of the sampled sites
    family: likelihood.Family  # of the rewards

    @property
    def named(self) -> Space:
        """The model's space, with names."""
        return replace(self.space, support=self.model.space.support)

    @property
    def routes(self) -> pd.DataFrame:
        return pd.DataFrame(self.routing.sites, columns=["site", "route", "reason"]).set_index("site")

    def require_learnable(self) -> None:
        """Known rewards can be random only where the true MDP is drawn from the prior, which then reveals them."""
        if known := self.routing.taking("known"):
            raise ValueError(UNLEARNT.format(known[0]))

    def model_within(self, truth: MDP) -> Model:
        """The model of a team that is told the true MDP's start, actions and known rewards."""
        space = replace(self.model.space, initial=truth.initial, allowed=truth.allowed)
        if not self.routing.taking("known"):
            return replace(self.model, space=space)
        latents = self.model.latents if self.routing.taking("nuts") else None
        return replace(self.model, space=space, rewards=GivenRewards(truth.payoffs), latents=latents)

    def check_rewards(self, pairs: np.ndarray, rewards: np.ndarray, source: str) -> None:
        """Refuse rewards, at flat pair indices, that the prior's reward distribution cannot produce."""
        if bad := first(~self.family.admits(rewards)):
            where = self.space.describe(*divmod(int(pairs[bad]), self.space.shape[1]))
            raise ValueError(
                f"{source} a reward of {rewards[bad]:g} for {where}, but the prior's reward distribution "
                f"takes {self.family.domain}"
            )

    def accept(self, experience: Experience) -> Experience:
        """The experience in this prior's layout, if the prior can explain it."""
        if not isinstance(experience, Experience):
            raise TypeError(f"experience must be a cp.Experience, not {type(experience).__name__}")
        if missing := [name for name in self.model.statistics if getattr(experience, name) is None]:
            raise ValueError(f"this prior learns from the {missing[0]} of experience, which this one did not keep")
        experience = experience.within(self.space)
        if kept := experience.observations:
            self.check_rewards(kept.pairs[: kept.size], kept.values[: kept.size], "the experience holds")
        return experience


@x64
def analyse(function: PriorFunction, inference: str = "auto") -> Prior:
    if inference not in ("auto", "nuts"):
        raise ValueError(f"inference must be 'auto' or 'nuts', not {inference!r}")
    _check_callable(function)
    graph = Dependencies(function)
    routing = route(graph, force_nuts=inference == "nuts")
    example, exact = graph.example.mdp, set(routing.roles.values())
    varying = {site.site for site in routing.sites if site.route != "conjugate"}
    latents = Latents(function, graph, routing.roles) if exact != set(graph.shapes) else None

    if latents:
        points = to_host(_at_each(latents, prior_positions(latents, np.random.default_rng(0), 256)))
        rows, rewards = points.rows, points.rewards
    else:
        rows, rewards = _fixed_beliefs(function, graph, routing.roles)
    possible = _checked_rows(example.space, rows)
    _check_reward_belief(example.space, rewards, (256,) if latents else ())
    if latents:
        rows, rewards = (
            None if graph.parents(part) & varying else jax.tree.map(lambda leaf: leaf[0], belief)
            for part, belief in (("transitions", rows), ("rewards", rewards))
        )

    space = example.space
    on_transitions = example.pays_on_transitions
    if rows is not None and not (on_transitions and rewards is None):
        space, rows, rewards = _tightened(space, possible, rows, rewards, on_transitions)
        possible = space.support.mask
    learnt = isinstance(example.payoffs, Distribution) and graph.parents("rewards")
    family = likelihood.family_of(type(example.payoffs)) if learnt else likelihood.KNOWN
    model = Model(space.nameless(), rows, rewards, latents, family.statistics)
    narrowed = replace(space, support=replace(space.support, mask=possible))
    return Prior(function, model, narrowed, example.support, routing, graph.shapes, family)


def routes(prior: PriorFunction) -> pd.DataFrame:
    """The route of inference that each site of a prior takes, and why."""
    return analyse(prior).routes


@functools.partial(jax.jit, static_argnums=0)
def _at_each(latents: Latents, positions: Array) -> Any:
    return jax.lax.map(latents.at, positions)


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"a prior is a NumPyro function that returns a cp.MDP, not {type(function).__name__}")
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise TypeError(f"a prior takes no arguments: bind them first, as functools.partial does ({error})") from None


def _fixed_beliefs(function: PriorFunction, graph: Dependencies, roles: dict[str, str]) -> Any:
    def read(anything: Array) -> Any:
        return beliefs_of(trace(function, lambda _, site: stand_in(anything, site)), roles)

    if roles.keys() & {"precision", "variance"}:  # their coefficients show only once the site holds ones
        jaxpr, shapes = jax.make_jaxpr(read, return_shape=True)(0.0)
        return to_host(jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(jaxpr)(0.0)))
    beliefs = beliefs_of(graph.example, roles)
    assert not is_traced(beliefs)
    return to_host(beliefs)


def _checked_rows(space: Space, rows: Any) -> np.ndarray:
    """Check beliefs about rows, perhaps a batch of them, and say which transitions they allow."""
    table = rows.concentration if isinstance(rows, DirichletRows) else rows.rows
    if isinstance(rows, DirichletRows):
        totals = table.sum(-1, keepdims=True)
        if bad := first(~((table >= 0).all(-1) & np.isfinite(totals[..., 0]))):
            raise ValueError(f"the concentration of {space.describe(*bad[-2:])} is negative, NaN or infinite")
        if bad := first((totals[..., 0] == 0) & space.playable):
            raise ValueError(f"the concentration of {space.describe(*bad[-2:])} is zero for every next state")
        table = table / np.where(totals > 0, totals, 1)
    MDP.assemble(space, table, None).check_rows(table)
    return (table > 0).reshape(-1, *space.support.shape).any(0) & space.playable[..., None]


def _check_reward_belief(space: Space, rewards: Any, batch: tuple[int, ...]) -> None:
    if not isinstance(rewards, GivenRewards):
        for name, value in vars(rewards).items():
            if value is not None and (bad := first(~(np.isfinite(value) & ((value > 0) | (name == "loc"))))):
                raise ValueError(
                    f"the prior on the rewards of {space.describe(*bad[-2:])} has a parameter that is NaN, "
                    "infinite, or not positive where it must be"
                )
        return
    for payoffs in (
        [jax.tree.map(lambda x, i=i: x[i], rewards.payoffs) for i in range(4)] if batch else [rewards.payoffs]
    ):
        MDP.assemble(space, space.support.mask, payoffs).check_rewards()


def _tightened(space: Space, possible: np.ndarray, rows: Any, rewards: Any, on_transitions: bool) -> Any:
    """Store only the possible transitions, and note which sampler suits the concentrations."""
    old, new = space.support, space.support.narrowed(possible)
    if isinstance(rows, DirichletRows):
        values = rows.concentration[possible]
        small, flat = bool((values < 1).any()), bool((values == 1).all())
        concentration = new.adopt(old, rows.concentration)
        rows = DirichletRows(concentration, may_be_small=small, flat=flat, slots=sticks.slots_for(concentration))
    else:
        rows = GivenRows(new.adopt(old, rows.rows))
    if on_transitions:
        rewards = GivenRewards(new.adopt(old, rewards.payoffs))
    return replace(space, support=new), rows, rewards
