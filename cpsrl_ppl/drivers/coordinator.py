"""The live driver: agents ask for actions and report what happened."""

import contextlib
import functools
import hashlib
import os
import threading
from collections import OrderedDict
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from ..core import checkpoint
from ..core.checks import first, whole_number
from ..core.experience import Experience, checked_indices, possible_slots
from ..core.runtime import root_key, x64
from ..inference.prior import analyse
from ..inference.tracing import PriorFunction
from ..team.protocols import Continuing, Episodic, Protocol, checked_protocol
from ..team.rules import Rules
from ..team.strategies import NAMED, Strategy, strategy_of
from .fleet import Fleet
from .identity import described, difference, fingerprint

_REMEMBERED_REPORTS = 10_000  # or four for each agent, if that is more


class Coordinator:
    """Serves actions to live agents, and pools what they see. Any thread may call any method.

    States and actions are indices. A call that raises changes nothing.

    Args:
        prior: a NumPyro function of no arguments that returns a `cp.MDP`.
        protocol: `cp.Episodic(horizon=H)` or `cp.Continuing()`.
        agents: the team size.
        seed: the same seed and the same calls give the same actions.
        strategy: a name or a `cp.Strategy`.
        experience: what is known already, such as a log from `cp.read_log`.
        inference: `"nuts"` samples even the conjugate sites with NUTS.
    """

    @x64
    def __init__(
        self,
        prior: PriorFunction,
        protocol: Protocol,
        agents: int = 1,
        seed: int = 0,
        *,
        strategy: str | Strategy = "thompson",
        experience: Experience | None = None,
        inference: str = "auto",
    ) -> None:
        self.protocol, self.strategy = checked_protocol(protocol), strategy_of(strategy)
        self.agents, self.seed = whole_number("agents", agents), whole_number("seed", seed, 0)
        self._prior, self._inference = analyse(prior, inference), inference
        self._prior.require_learnable()
        self.space, model = self._prior.space, self._prior.model
        experience = Experience.empty(self.space) if experience is None else self._prior.accept(experience)
        if "observations" not in model.statistics:  # single rewards would grow without bound
            experience = replace(experience, observations=None)
        key, prepared = root_key(self.seed, 1, 0), self.strategy.prepared(self._prior)
        self._rules = jax.device_put(Rules.of(model, self.agents, key, protocol, prepared, self.agents))
        self._fleet = Fleet.start(self._rules, experience)
        self._everyone, self._ends = np.arange(self.agents), np.flatnonzero(self.space.terminal)
        self._reports: OrderedDict[int, None] = OrderedDict()
        self._lock, self._saving = threading.Lock(), threading.Lock()

    def act(self, states: Any, *, agents: Any = None) -> np.ndarray:
        """The next action of each of these agents, by default all of them in order. It counts as a step of theirs."""
        where = checked_indices("states", states, self.space.shape[0])
        who = self._who(agents, len(where))
        if agents is not None and len(who) > 1 and (twice := first(np.diff(ordered := np.sort(who)) == 0)):
            raise ValueError(f"agent {ordered[twice]} is listed twice, but takes one action at a time")
        if not len(who):
            return who
        with self._lock:
            actions = self._fleet.act(self._rules, who, where)
        return actions if np.ndim(states) else actions[0]

    def observe(
        self,
        states: Any,
        actions: Any,
        rewards: Any,
        next_states: Any,
        *,
        agents: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        report_id: str | int | None = None,
    ) -> None:
        """Pool any number of steps, in any order and however late.

        Args:
            agents: whose steps they are. That matters only where an episode ends early. By default all, in order.
            terminated: the step led to a terminal state. If the prior does not mark its next state as one, the
                step counts as leading to the prior's last terminal state.
            truncated: the episode was cut off after the step, which is learnt as it stands.
            report_id: a report that repeats the id of a recent one is a retry, and is not counted again.
        """
        steps = self._checked(states, actions, rewards, next_states)
        states, count, ended = steps[0], len(steps[0]), None
        if terminated is not None:
            steps = (*steps[:3], self._ending(steps[3], _flags("terminated", terminated, count)))
        if self._ends.size or truncated is not None:
            ended = self.space.terminal[steps[3]] | _flags("truncated", truncated, count)
            steps = self._moves(steps)
        s, a, paid, after = steps
        possible_slots(self.space, s, a, after, "the steps hold")
        self._prior.check_rewards(s * self.space.shape[1] + a, paid, "the steps hold")
        anonymous = agents is None and count != self.agents and truncated is None
        who = None if anonymous else self._who(agents, count, repeat=True)
        receipt = None if report_id is None else _digest(report_id)

        with self._lock:
            if receipt in self._reports:
                return
            self._fleet.observe(self._rules, steps, count)
            if who is not None and ended is not None and np.count_nonzero(ended):
                # A late report, from a state that the agent has left, must not end the episode after its own.
                self._fleet.ended[who[ended & (self._fleet.latest[who] == states)]] = True
            if receipt is not None:
                self._reports[receipt] = None
                if len(self._reports) > max(_REMEMBERED_REPORTS, 4 * self.agents):
                    self._reports.popitem(last=False)

    def reset(self, agents: Any = None) -> None:
        """End these agents' episodes, by default everyone's: the next action of each starts a new one."""
        who = self._everyone if agents is None else checked_indices("agents", agents, self.agents)
        with self._lock:
            self._fleet.ended[who] = True

    @property
    def experience(self) -> Experience:
        """A copy of all that has been reported."""
        with self._lock:
            total = self._fleet.pool.total()
        return replace(jax.tree.map(np.array, replace(total, space=None)), space=self.space)  # type: ignore[arg-type]

    @property
    def epochs(self) -> int:
        """How many times the team has replanned."""
        return int(self._fleet.team.epochs)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "protocol": described(self.protocol),
            "strategy": described(self.strategy),
            "agents": self.agents,
            "seed": self.seed,
            "inference": self._inference,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint. It replaces an earlier one all at once, and agents carry on while it is written."""
        with self._saving:  # or an older state could land on top of a newer one
            with self._lock:
                fleet = replace(self._fleet, pool=self._fleet.pool.packed())
                state = checkpoint.flattened({"fleet": fleet, "reports": np.fromiter(self._reports, np.int64)})
            state |= checkpoint.flattened({"prior": self._fingerprint})
            checkpoint.write(path, "coordinator", self.settings, state)

    @classmethod
    def load(cls, path: str | os.PathLike[str], prior: PriorFunction, *, strategy: Strategy | None = None) -> Self:
        """Carry on exactly where `save` left off. Give `strategy` only if it was one of your own."""
        saved = checkpoint.Checkpoint.read(path, "coordinator")
        settings = saved.settings
        protocol = {"Episodic": Episodic, "Continuing": Continuing}[settings["protocol"]["name"]]
        name, options = settings["strategy"]["name"], settings["strategy"]["options"]
        if strategy is None and name in NAMED:
            with contextlib.suppress(TypeError):
                strategy = NAMED[name](**{k: tuple(v) if isinstance(v, list) else v for k, v in options.items()})
        if strategy is None or described(strategy_of(strategy)) != settings["strategy"]:
            raise ValueError(f"{path} was saved with strategy {name!r} and options {options}: give that as strategy=")
        self = cls(
            prior,
            protocol(**settings["protocol"]["options"]),
            settings["agents"],
            settings["seed"],
            strategy=strategy,
            inference=settings["inference"],
        )
        if part := difference(self._fingerprint, saved.under("prior")):
            raise ValueError(f"{path} was saved with a different prior: the two differ in their {part}")
        fleet = saved.restore("fleet", self._fleet.outline())
        self._fleet = replace(fleet, pool=fleet.pool.unpacked())
        self._reports = OrderedDict.fromkeys(saved.restore("reports", np.zeros(0, np.int64)).tolist())
        return self

    def __repr__(self) -> str:
        steps = self._fleet.pool.visits.sum()
        return f"Coordinator({self.protocol}, {self.strategy}, agents={self.agents}, transitions={steps})"

    @functools.cached_property
    def _fingerprint(self) -> checkpoint.Arrays:
        return fingerprint(self._prior)

    def _who(self, agents: Any, count: int, *, repeat: bool = False) -> np.ndarray:
        """One agent for each of `count` entries. With `repeat`, a single number stands for them all."""
        who = self._everyone if agents is None else checked_indices("agents", agents, self.agents)
        if len(who) == count:
            return who
        if agents is None:
            raise ValueError(f"got {count} states for a team of {self.agents}: say whose they are with agents=")
        if repeat and not np.ndim(agents):
            return who.repeat(count)
        raise ValueError(f"got {count} states for {len(who)} agents")

    def _checked(self, states: Any, actions: Any, rewards: Any, next_states: Any) -> tuple[np.ndarray, ...]:
        (S, A), paid = self.space.shape, np.atleast_1d(rewards)
        s, a = checked_indices("states", states, S), checked_indices("actions", actions, A)
        after = checked_indices("next_states", next_states, S)
        if not s.shape == a.shape == paid.shape == after.shape:
            raise ValueError("states, actions, rewards and next_states must be equally long")
        if paid.dtype.kind not in "biuf":
            raise TypeError(f"rewards must be numbers, not {paid.dtype}")
        if np.count_nonzero(finite := np.isfinite(paid)) < len(paid):
            raise ValueError(f"rewards must be finite, but entry {finite.argmin()} is {paid[finite.argmin()]}")
        return s, a, paid, after

    def _ending(self, next_states: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        unmarked = terminated & ~self.space.terminal[next_states]
        if not (bad := first(unmarked)):
            return next_states
        if not self._ends.size:
            raise ValueError(
                f"an episode terminated in {self.space.describe(next_states[bad])}, but the prior has no terminal "
                "state: mark one with cp.MDP(..., terminal=), or report the step as truncated"
            )
        return np.where(unmarked, self._ends[-1], next_states)

    def _moves(self, steps: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Without the steps that rest in a terminal state or restart from one, which teach nothing."""
        states, *_, next_states = steps
        if not np.count_nonzero(resting := self.space.terminal[states]):
            return steps
        restarting = self.protocol.restarts & (self.space.initial[next_states] > 0)
        idle = resting & (restarting | (next_states == states))
        return tuple(column[~idle] for column in steps)


def _flags(name: str, values: Any, count: int) -> np.ndarray:
    if values is None:
        return np.zeros(count, bool)
    flags = np.asarray(values)
    if flags.shape not in ((), (count,)) or (flags.dtype != bool and not np.isin(flags, (0, 1)).all()):
        raise ValueError(f"{name} must be True or False for each of the {count} steps")
    return np.full(count, flags, bool)


def _digest(report_id: str | int) -> int:
    if not isinstance(report_id, str | int | np.integer):
        raise TypeError(f"report_id must be a string or a whole number, not {report_id!r}")
    return int.from_bytes(hashlib.blake2b(str(report_id).encode(), digest_size=8).digest(), signed=True)
