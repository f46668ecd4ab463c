"""The live runner as users call it: checked, thread-safe, and able to save itself."""

import contextlib
import hashlib
import numbers
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from ...inference.prior import CompiledPrior, compile_prior, compile_traced
from ...ppl.tracing import PriorFunction, TracedPrior, trace
from ...priors.fitted import is_scale_free
from ...runtime.arrays import with_float64
from ...runtime.checks import first_true_index, whole_number
from ...runtime.streams import Stream
from ...spec.experience import Experience
from ...spec.mdp_spec import MDPSpec
from ...spec.steps import Steps, checked_flags, checked_indices, validate
from ...storage.archive import Archive, Arrays, under
from ...team.config import TeamConfig
from ...team.membership import membership_of
from ...team.planning import require_unchanged, with_signature
from ...team.protocols import Continuing, Episodic, TeamProtocol, checked_protocol
from ...team.strategies import NAMED, strategy_of
from ...team.strategies.base import Strategy
from ..identity import as_saved, describe_protocol, describe_strategy, difference, fingerprint, in_words, is_described
from .health import PriorCheck
from .packing import pack_team, unpack_team
from .serving import Serving
from .team import LiveTeam

_REMEMBERED_REPORTS = 10_000  # or four for each agent, if that is more
_DEFAULTS: dict[str, Any] = {"floor": 0.0, "half_life": None, "synchronous": False}


class Coordinator(Serving):
    """Serves actions to live agents, and pools what they see. Any thread may call any method.

    `decide` and `report` take labels and any agent ids. `act` and `observe` take indices, for a team of fixed size.
    A call that raises changes nothing.

    Args:
        prior: a NumPyro function of no arguments that returns a `cp.MDP`.
        protocol: `cp.Episodic(horizon=H)` or `cp.Continuing()`.
        agents: the team size, for `act` and `observe`.
        seed: the same seed and the same calls give the same actions: in `decide`, only if it is `synchronous`.
        strategy: a name or a `cp.Strategy`.
        experience: what is known already, such as a log from `cp.read_log`.
        inference: `"nuts"` samples even the conjugate sites with NUTS.
        groups: the group of each agent, if the prior returns an MDP for each group. By default agent i is in i mod G.
        log: an SQLite file that records decisions and reports. If it exists, the team carries on from it.
        floor: the least probability with which each allowed action is taken.
        half_life: a step counts half as much once the team has reported this many more.
        synchronous: `decide` itself refits to any news, and does not leave that to another thread.
    """

    def __init__(
        self,
        prior: PriorFunction,
        protocol: TeamProtocol,
        agents: int = 1,
        seed: int = 0,
        *,
        strategy: str | Strategy = "thompson",
        experience: Experience | None = None,
        inference: str = "auto",
        groups: Iterable[Hashable] | None = None,
        log: str | os.PathLike[str] | None = None,
        floor: float = 0,
        half_life: float | None = None,
        synchronous: bool = False,
    ) -> None:
        protocol, strategy = checked_protocol(protocol), strategy_of(strategy)
        agents, seed = whole_number("agents", agents), whole_number("seed", seed, 0)
        compiled = compile_prior(prior, inference)
        members = membership_of(compiled.space, groups, agents)
        options = _checked_options(floor, half_life, synchronous)
        self._start(compiled, protocol, agents, seed, strategy, members, options, experience)
        if log is not None:
            self._serve(log)

    def _start(
        self,
        prior: CompiledPrior,
        protocol: TeamProtocol,
        agents: int,
        seed: int,
        strategy: Strategy,
        groups: np.ndarray | None,
        options: dict[str, Any],
        experience: Experience | None = None,
    ) -> None:
        self.protocol, self.strategy, self.agents, self.seed = protocol, strategy, agents, seed
        self._groups, self._options = groups, options
        self.floor, self.half_life, self.synchronous = (_DEFAULTS | options).values()
        self.prior, self._team, self._check = prior, self._new_team(prior, experience), PriorCheck(prior)
        self._everyone = np.arange(agents)
        self._reports: OrderedDict[int, None] = OrderedDict()  # digests of the latest report ids
        self._fingerprint: Arrays | None = None
        self._lock, self._saving = threading.RLock(), threading.Lock()

    @with_float64
    def _new_team(self, prior: CompiledPrior, experience: Experience | None) -> LiveTeam:
        prior.require_learnable()
        if self.floor * (most := prior.space.allowed.sum(-1).max()) > 1 + 1e-12:
            raise ValueError(f"with {most} actions in a state, floor can be at most 1/{most}, not {self.floor}")
        if self.half_life:
            self.strategy.require_independent_plans("half_life=")
        restarts = self.protocol.is_continuing
        experience = Experience.empty(prior.space) if experience is None else prior.accept(experience, restarts)
        words, strategy = Stream.PLANS.words(self.seed, 0), self.strategy.live().prepared(prior)
        config = TeamConfig.of(prior.model, self.agents, words, self.protocol, strategy, self.agents, self._groups)
        return LiveTeam(with_signature(config), experience, self.seed, self.half_life)

    @property
    def space(self) -> MDPSpec:
        """That of one group, if there are groups."""
        return self.prior.space.member

    @property
    def groups(self) -> list[Hashable] | None:
        """The group of each agent, if there are groups."""
        labels = self.prior.space.group_labels
        return [labels[group] for group in self._team.groups] if self.prior.space.groups else None

    def act(self, states: Any, *, agents: Any = None, mask: Any = None) -> np.ndarray:
        """The next action of each of these agents, by default all of them in order. It counts as a step of theirs.

        `mask` has a flag for each action, or a row of them for each agent: true if it may be taken this time.
        """
        where = checked_indices("states", states, self.prior.space.member_shape[0])
        who = self._who(agents, len(where))
        if agents is not None and len(who) > 1 and (twice := first_true_index(np.diff(ordered := np.sort(who)) == 0)):
            raise ValueError(f"agent {ordered[twice]} is listed twice, but takes one action at a time")
        if not len(who):
            return who
        masks = None if mask is None else _checked_masks(mask, self.space, where)
        if self._team.reported >= self._check.due_at:
            self._check_prior()
        with self._lock:
            actions = self._team.act(who, where, masks)
            if self.floor:
                actions = self._team.with_floor(
                    actions, self.space.allowed[where] if masks is None else masks, self.floor
                )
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
            agents: whose steps they are. That matters with groups, and where an episode ends early. By default all.
            terminated: the step led to a terminal state. If the prior does not mark its next state as one, the
                step counts as leading to the only terminal state that it can reach.
            truncated: the episode was cut off after the step, which is learnt as it stands.
            report_id: a report that repeats the id and the `agents` of a recent one is a retry, and is not counted.
        """
        space, (S, A, _) = self.prior.space, self.prior.space.member_shape
        stacked = given = Steps.of((S, A), states, actions, rewards, next_states, terminated)
        if self._groups is not None:
            stacked = given.in_groups(self._groups[self._who(agents, len(given.states), repeat=True)], S)
        steps, _ = validate(stacked, space, "the steps hold", self.prior.domain, self.protocol.is_continuing)
        count, ended = len(given.states), space.terminal[given.next_states]
        if given.terminated is not None:
            ended |= given.terminated
        if truncated is not None:
            ended |= checked_flags("truncated", truncated, count)
        anonymous = agents is None and count != self.agents and truncated is None
        who = None if anonymous else self._who(agents, count, repeat=True)
        receipt = None if report_id is None else _digest(report_id, None if agents is None else who)

        with self._lock:
            if receipt in self._reports:
                return
            if self._service is None:
                self._team.observe(steps, count)
            elif not self._service.observe(stacked, steps, receipt):
                return
            if who is not None and np.count_nonzero(ended):
                # A late report, from a state that the agent has left, must not end the episode after its own.
                self._team.ended[who[ended & (self._team.last_state[who] == given.states)]] = True
            if receipt is not None:
                self._reports[receipt] = None
                if len(self._reports) > max(_REMEMBERED_REPORTS, 4 * self.agents):
                    self._reports.popitem(last=False)

    def reset(self, agents: Any = None) -> None:
        """End these agents' episodes, by default everyone's: the next action of each starts a new one."""
        if self._service and self._service.has_decided:
            raise ValueError("reset is for act. To end an episode of decide, report its last step with truncated=True")
        who = self._everyone if agents is None else checked_indices("agents", agents, self.agents)
        with self._lock:
            self._team.ended[who] = True

    @property
    def experience(self) -> Experience:
        """A copy of all that has been reported."""
        with self._lock:
            total = self._team.buffer.total()
        return jax.tree.map(lambda part: part if part is total.space else np.array(part), total, is_leaf=_is_space)

    @property
    def chosen_strategy(self) -> Strategy:
        """The strategy with its settings filled in: for `"auto"`, what that chose."""
        return self._team.config.strategy

    @property
    def allowed(self) -> np.ndarray:
        """The actions `[S, A]` that plans choose among: the prior's, less those that masks have always ruled out."""
        with self._lock:
            return self._team.offered.allowed.copy()

    @property
    def epochs(self) -> int:
        """How many times the team has planned."""
        return int(self._team.clock.epoch)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "protocol": describe_protocol(self.protocol),
            "strategy": describe_strategy(self.strategy),
            "agents": self.agents,
            "seed": self.seed,
            "inference": "auto" if self.prior.forms else "nuts",
            **self._options,
        } | ({} if self._groups is None else {"groups": self._groups.tolist()})

    def change_prior(self, prior: PriorFunction) -> None:
        """Go on under a prior with the same states and actions. Episodes under way carry on."""
        self._take_prior(compile_traced(trace(prior), self.prior.forms), keep_plans=False)

    def _take_prior(self, compiled: CompiledPrior, keep_plans: bool) -> None:
        ours, theirs = self.prior.space, compiled.space
        if (ours.groups, ours.group_labels) != (theirs.groups, theirs.group_labels):
            raise ValueError("the new prior must have the same groups as the team's, in the same order")
        check = PriorCheck(compiled)
        if self._service:
            check.prepare()
        with self._saving, self._lock:
            # A service reads its record again, which can tell the new prior more than the old one's statistics do.
            team = self._new_team(compiled, None if self._service else self._team.buffer.total())
            team.take_over_from(self._team, keep_plans)
            if self._service:
                self._service.learning.change_prior(compiled, team)
            self.prior, self._team, self._check, self._fingerprint = compiled, team, check, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint. It replaces an earlier one all at once, and agents carry on while it is written."""
        if self._service and Path(path).resolve() == self._service.record.path:
            raise ValueError(f"{path} is the team's log, which needs no saving: give a checkpoint another name")
        with self._saving:  # or an older state could land on top of a newer one
            arrays, self._fingerprint = self._pack(), self._fingerprint or fingerprint(self.prior)
            arrays |= {f"prior/{name}": array for name, array in self._fingerprint.items()}
            Archive("coordinator", self.settings | {"exact": self.prior.forms}, arrays).write(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], prior: PriorFunction, *, strategy: Strategy | None = None) -> Self:
        """Carry on exactly where `save` left off. Give `strategy` only if it was one of your own."""
        return cls.restore(path, trace(prior), None if strategy is None else strategy_of(strategy))

    @classmethod
    def restore(cls, path: str | os.PathLike[str], prior: TracedPrior, strategy: Strategy | None) -> Self:
        """`load`, for a prior that has been traced already."""
        _, settings, arrays = Archive.read(path, "coordinator")
        protocol = {"Episodic": Episodic, "Continuing": Continuing}[settings["protocol"]["name"]]
        described = settings["strategy"]
        if strategy is None and described["name"] in NAMED:
            own = {name: tuple(x) if isinstance(x, list) else x for name, x in described["options"].items()}
            with contextlib.suppress(TypeError):
                strategy = NAMED[described["name"]](**own)
        if strategy is None or not is_described(strategy, described):
            raise ValueError(f"{path} was saved with {in_words(described)}: give that as strategy=")
        compiled = as_saved(prior, settings["exact"], settings, under(arrays, "prior"))
        if part := difference(fingerprint(compiled), under(arrays, "prior")):
            raise ValueError(f"{path} was saved with a different prior: the two differ in their {part}")
        self, setup = object.__new__(cls), (protocol(**settings["protocol"]["options"]), settings["agents"])
        groups = np.array(settings["groups"]) if "groups" in settings else None
        options = {name: settings[name] for name in _DEFAULTS if name in settings}
        self.__setstate__(((compiled, *setup, settings["seed"], strategy, groups, options), arrays))
        # Old chains may have lost a mode, or left a support, so they start again. An old training's prior moves on too.
        if compiled.traced.format_1 or (is_scale_free(prior.function) and compiled.traced is not prior):
            self._take_prior(compile_traced(prior, compiled.forms), keep_plans=True)
        return self

    @with_float64
    def __getstate__(self) -> Any:
        if self._service and self._service.record.path:
            raise TypeError("a coordinator with a log cannot be copied: to share one, use cp.RemoteCoordinator")
        require_unchanged(self._team.given_config)
        arguments = self.prior, self.protocol, self.agents, self.seed, self.strategy, self._groups, self._options
        return arguments, self._pack()

    def __setstate__(self, state: Any) -> None:
        arguments, arrays = state
        self._start(*arguments)
        unpack_team(arrays, self._team)
        self._reports = OrderedDict.fromkeys(arrays["reports"].tolist())

    def __repr__(self) -> str:
        steps = round(self._team.buffer.visits.sum())
        return f"Coordinator({self.protocol}, {self.strategy}, agents={self.agents}, transitions={steps})"

    def _pack(self) -> Arrays:
        with self._lock:
            return pack_team(self._team) | {"reports": np.fromiter(self._reports, np.int64)}

    def _who(self, agents: Any, count: int, *, repeat: bool = False) -> np.ndarray:
        """The agent of each of `count` entries. With `repeat`, a single agent stands for them all."""
        who = self._everyone if agents is None else checked_indices("agents", agents, self.agents)
        if len(who) == count:
            return who
        if agents is None:
            raise ValueError(f"got {count} states for a team of {self.agents}: say whose they are with agents=")
        if repeat and not np.ndim(agents):
            return who.repeat(count)
        raise ValueError(f"got {count} states for {len(who)} agents")


def _is_space(node: object) -> bool:
    return isinstance(node, MDPSpec)


def _checked_masks(mask: Any, space: MDPSpec, states: np.ndarray) -> np.ndarray:
    """A row for each state, without the actions that the prior rules out."""
    flags, shape = np.asarray(mask), (len(states), space.shape[1])
    if flags.shape not in (shape, shape[1:]) or not ((flags == 0) | (flags == 1)).all():
        raise ValueError(f"mask must hold true or false for each of the {shape[1]} actions, not {mask!r}")
    masks = flags.astype(bool) & space.allowed[states]
    if empty := first_true_index(~masks.any(-1)):
        raise ValueError(f"the mask allows no action in state {space.states[states[empty]]!r}")
    return masks


def _checked_options(floor: Any, half_life: Any, synchronous: Any) -> dict[str, Any]:
    """Those that are not the defaults."""
    if not (isinstance(floor, numbers.Real) and 0 <= float(floor) <= 1):
        raise ValueError(f"floor must be a probability, not {floor!r}")
    if half_life is not None and not (isinstance(half_life, numbers.Real) and 1 <= float(half_life) < np.inf):
        raise ValueError(f"half_life must be a number of steps, at least 1, or None, not {half_life!r}")
    options = {"floor": float(floor), "half_life": half_life and float(half_life), "synchronous": bool(synchronous)}
    return {name: value for name, value in options.items() if value != _DEFAULTS[name]}


def _digest(report_id: str | int, agents: np.ndarray | None) -> int:
    if not isinstance(report_id, str | int | np.integer):
        raise TypeError(f"report_id must be a string or a whole number, not {report_id!r}")
    senders = b"" if agents is None else b"\0" + np.unique(agents).astype("<i8").tobytes()
    return int.from_bytes(hashlib.blake2b(str(report_id).encode() + senders, digest_size=8).digest(), signed=True)
