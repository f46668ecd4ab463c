"""Decisions and reports by labels, for agents that come and go."""

import json
import numbers
import time
from collections.abc import Hashable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...runtime.streams import Stream
from ...spec.steps import Steps
from .agents import Agents
from .labels import agent_id, agent_key, column, decision_id, is_batch
from .learning import Learning

_FOR_EVER = 2**62


class Decision(NamedTuple):
    id: int  # by which to report it
    action: Hashable
    probability: float  # with which the action was chosen
    version: int  # of the posterior that the agent's draw came from


class Decisions(list[Decision]):
    """A batch. Each field of a decision is also here, as a list."""

    id = property(lambda self: [each.id for each in self])
    action = property(lambda self: [each.action for each in self])
    probability = property(lambda self: [each.probability for each in self])
    version = property(lambda self: [each.version for each in self])


class Service:
    def __init__(self, learning: Learning, floor: float) -> None:
        self.learning, self.record, self.floor = learning, learning.record, floor
        protocol, draws = learning.team.config.protocol, learning.refits.draws
        self._is_continuing = protocol.is_continuing
        horizon = _FOR_EVER if protocol.is_continuing else protocol.stages
        self._agents = Agents(self.record, horizon, draws.ranks[0, 0].nbytes)
        self._rng = Stream.DECISIONS.generator(learning.team.seed, draws.version)
        # Ids start at the time in microseconds, so a report on another record's decision is not taken for one of ours.
        [(last,)] = self.record.read("SELECT coalesce(max(id), 0) FROM decisions")
        self._next_id = max(last + 1, time.time_ns() // 1000)

    def decide(self, agent: Any, state: Any, allowed: Any, group: Any) -> Decision | Decisions:
        words, count = self.learning.reader.words, len(agent) if is_batch(agent) else None
        agents = [agent_id(each) for each in column("agent", agent, count)]
        keys = [agent_key(each) for each in agents]
        if len(set(keys)) < len(keys):
            twice = next(each for each, key in zip(agents, keys, strict=True) if keys.count(key) > 1)
            raise ValueError(f"agent {twice!r} is listed twice, but takes one action at a time")
        states = words.states.indices(column("state", state, count))
        groups, options = words.chosen_groups(group, count), words.options(states, allowed, count)
        masks = {own: json.dumps([words.actions.texts[a] for a in own]) for own in set(options) if allowed is not None}

        draws, floor, now = self.learning.draws(), self.floor, time.time()
        _, size, _, S, A = draws.ranks.shape
        kind: Any = draws.ranks.dtype.char
        decisions, rows, moved = Decisions(), [], []
        with self.learning.record_lock:
            self._agents.make_room()
            ids, chances = range(self._next_id, self._next_id + len(keys)), self._rng.random((2, len(keys))).tolist()
            columns = ids, agents, groups, states, options, self._agents.places(keys), *chances
            for number, who, g, s, own, place, pick, coin in zip(*columns, strict=True):
                episode, step, began, planned_for, version, epoch, plan = place or (number, 0, 0, None, 0, 0, None)
                stage = 0 if self._is_continuing else step - began
                is_new = plan is None or planned_for != g or (self._is_continuing and epoch < draws.epochs[g])
                if plan is None or is_new:
                    version, epoch, plan = draws.version, draws.epochs[g], draws.ranks[g, int(pick * size)].tobytes()
                ranks = memoryview(plan).cast(kind)[(stage * S + s) * A :]
                best = min(own, key=ranks.__getitem__)
                action = own[min(int(coin / floor), len(own) - 1)] if coin < floor * len(own) else best
                share = draws.shares(g, stage, s, own)[own.index(action)] if is_new else action == best
                probability = min(floor + (1 - floor * len(own)) * share, 1.0)
                labels = words.group_texts[g], words.states.texts[s], words.actions.texts[action]
                rows.append((number, now, who, episode, step, *labels, probability, version, masks.get(own, "")))
                decisions.append(Decision(number, words.actions.names[action], probability, version))
                moved.append((episode, step + 1, began, g, version, epoch, plan))
            self.record.add_decisions(rows)
            self._next_id += len(rows)
            self._agents.move(keys, moved)
        return decisions[0] if count is None else decisions

    def report(self, id: Any, reward: Any, next_state: Any, terminated: Any, truncated: Any) -> None:
        learning, count = self.learning, len(id) if is_batch(id) else None
        ids = [decision_id(each) for each in column("id", id, count)]
        outcomes = self._outcomes(count, reward, next_state, terminated, truncated)
        with learning.lock:
            with learning.record_lock:
                decisions = self._decisions(ids)
                new = self._without_retries(ids, outcomes, [each for each, row in decisions.items() if row[-1]])
            if not new:
                return
            now = time.time()
            rows = [(now, each, *decisions[each][4:7], *outcome) for each, outcome in new.items()]
            learning.add(rows, learning.reader.steps("the report holds", *list(zip(*rows, strict=True))[2:-1]))
            if ended := [decisions[each] for each, outcome in new.items() if outcome[2] or outcome[3]]:
                with learning.record_lock:
                    self._agents.end([(agent_key(agent), episode, step) for _, agent, episode, step, *_ in ended])

    def retract(self, id: Any) -> None:
        ids = list(dict.fromkeys(map(decision_id, column("id", id, len(id) if is_batch(id) else None))))
        with self.learning.lock:
            with self.learning.record_lock:
                if silent := [each for each, row in self._decisions(ids).items() if not row[-1]]:
                    raise ValueError(f"decision {silent[0]} has no report to retract")
                standing = [row[0] for row in self.record.outcomes("reports", ids)]
            if standing:
                self.learning.retract(standing)

    def observe(self, given: Steps, steps: Steps, receipt: int | None) -> bool:
        """With the team's lock held, record steps that answer no decision. False if they are a retry."""
        with self.learning.record_lock:
            if receipt is not None and self.record.has_receipt(receipt):
                return False
        words, now = self.learning.reader.words, time.time()
        S, states, actions = len(words.states.texts), words.states.texts, words.actions.texts
        ended = np.zeros(len(given.states), bool) if given.terminated is None else given.terminated
        rows = [
            (now, None, words.group_texts[s // S], states[s % S], actions[a], reward, states[after % S], end, False)
            for s, a, reward, after, end in zip(*(each.tolist() for each in (*given[:4], ended)), strict=True)
        ]
        self.learning.add(rows, steps, receipt)
        return True

    def _outcomes(
        self, count: int | None, reward: Any, next_state: Any, terminated: Any, truncated: Any
    ) -> list[tuple[Any, ...]]:
        """As the record holds them: each reward, next state, terminated and truncated."""
        reader = self.learning.reader
        states, terminal = reader.words.states, reader.prior.space.terminal
        rewards, labels = column("reward", reward, count), column("next_state", next_state, count)
        for kind in set(map(type, rewards)) - {float, int}:
            if not issubclass(kind, numbers.Real | np.bool_ | Decimal):
                raise TypeError(f"a reward must be a number, not {kind.__name__}")
        ends, cuts = _flags("terminated", terminated, count), _flags("truncated", truncated, count)
        blank = states.names[0] if len(states.names) == 1 else None  # pandas turns None into NaN or NA
        labels = [blank if label is None or label is pd.NA or label != label else label for label in labels]
        if any(label is None and not end for label, end in zip(labels, ends, strict=True)):
            raise ValueError("a report needs its next_state, unless terminated=True")
        named = iter(states.indices([label for label in labels if label is not None]))
        return [
            (float(paid), None, 1, cut)
            if label is None
            else (float(paid), states.texts[after := next(named)], 1 if end or terminal[after] else 0, cut)
            for paid, label, end, cut in zip(rewards, labels, ends, cuts, strict=True)
        ]

    def _decisions(self, ids: list[int]) -> dict[int, tuple[Any, ...]]:
        decisions = self.record.decisions(ids)
        if unknown := [each for each in ids if each not in decisions]:
            hint = "" if self.record.path else ". Without log=, decisions are known only to the team that made them"
            raise ValueError(f"there is no decision {unknown[0]} in {self.record.name}{hint}")
        return decisions

    def _without_retries(self, ids: list[int], outcomes: list[Any], answered: list[int]) -> dict[int, Any]:
        """The outcomes that are news, by id. A retry of a retracted report is none, so it cannot bring that back."""
        standing = {row[0]: row[1:] for row in self.record.outcomes("reports", answered)} if answered else {}
        retracted = set(self.record.outcomes("retractions", answered)) if answered else set()
        new: dict[int, Any] = {}
        for each, outcome in zip(ids, outcomes, strict=True):
            if retracted and (each, *outcome) in retracted:
                continue
            if (first := standing.get(each) or new.setdefault(each, outcome)) != outcome:
                raise ValueError(
                    f"decision {each} was reported with {_in_words(first)}, and this report conflicts: it has "
                    f"{_in_words(outcome)}. To correct a report, retract it first"
                )
        return new


def _flags(name: str, value: Any, count: int | None) -> list[int]:
    flags = column(name, value, count)
    if flags.count(False) + flags.count(True) < len(flags):
        bad = next(flag for flag in flags if flag not in (False, True))
        raise ValueError(f"{name} must be True or False, not {bad!r:.200}")
    return list(map(int, flags))


def _in_words(outcome: tuple[Any, ...]) -> str:
    reward, next_state, terminated, truncated = outcome
    endings = [name for name, flag in ((", terminated", terminated), (", truncated", truncated)) if flag]
    return f"reward {reward!r}, next state {next_state!r}{''.join(endings)}"
