"""One *version* of the posterior, as a service uses it: the plans of many draws, made ahead of need.

An agent takes one of them at random. So the share of plans that choose an action is exactly its probability.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...runtime.arrays import to_host, with_float64
from ...runtime.limits import require_memory
from ...runtime.parallel import block_width
from ...runtime.streams import Stream
from ...spec.statistics import Statistics
from ...team.batches import plan_cost, plan_in_batches
from ...team.clock import Clock
from ...team.config import TeamConfig
from ...team.planning import Briefing, Requests, draw_positions, require_solved, require_unchanged
from ...team.ranking import rank_batch

_MOST_DRAWS, _LEAST_DRAWS = 1024, 32  # for each group
_WORK = 2**21  # of one version, in units of `plan_cost`, if that allows the least number of draws
_POSITIONS = 128  # draws of the sites that are not exact, which the plans share
_BATCH = 2**14
_CACHED_SHARES = 2**12


class Draws:
    def __init__(self, version: int, ranks: np.ndarray, epochs: list[int]) -> None:
        self.version, self.ranks = version, ranks  # [groups, draws, stages, S, A]
        self.epochs = epochs  # by group: a continuing agent whose plan is from an earlier epoch needs a new one
        self._shares: dict[Any, list[float]] = {}

    def shares(self, group: int, stage: int, state: int, options: tuple[int, ...]) -> list[float]:
        """For each of the options, the share of the plans that rank it first among them."""
        if (shares := self._shares.get(key := (group, stage, state, options))) is None:
            if len(self._shares) > _CACHED_SHARES:
                self._shares.clear()
            best = self.ranks[group, :, stage, state][:, options].argmin(-1)
            shares = self._shares[key] = (np.bincount(best, minlength=len(options)) / len(best)).tolist()
        return shares


class Planner:
    """Makes one version after another from a team's settings, and keeps the sampler and the clock between them."""

    def __init__(self, team: TeamConfig, seed: int) -> None:
        space, stages = team.model.space, team.protocol.stages
        (S, A, K), groups = space.member_shape, space.group_count
        affordable = _WORK // (groups * (plan_cost(team) + stages * S * A * A))
        self.count = 1 << (min(max(affordable, _LEAST_DRAWS), _MOST_DRAWS).bit_length() - 1)
        self.shape, self.seed = (groups, self.count, stages, S, A), seed
        require_memory(3.0 * math.prod(self.shape), "the plans of a service", "shorten the horizon")
        members = np.arange(groups).repeat(self.count) if groups > 1 else None
        self.team, self.clock, self.sampler_state = team, Clock.start(team), None
        self.config = replace(team, width=block_width(S * A * K, self.count)).in_groups(members)
        self._reported = 0  # steps, at the last version
        self._compiled = set[int]()  # the capacities for raw rewards that have been planned for

    def follow(self, earlier: "Planner") -> None:
        """Go on counting another's epochs, with every agent due for a new draw."""
        self.clock = earlier.clock.restarted()

    @with_float64
    def plan(self, version: int, seen: Statistics, reported: int, renews: bool) -> Draws:
        """If this fails, all stays as it was. With `renews` the epoch ends, whatever the schedule says."""
        config, total, data = self.config, math.prod(self.shape[:2]), self.config.model.trimmed(seen)
        time = reported // int(self.team.agents)
        if data.capacity not in self._compiled:
            require_unchanged(self.team)
            self._compiled.add(data.capacity)
        rng = Stream.VERSIONS.generator(self.seed, version)
        state, positions, _ = draw_positions(config.model, self.sampler_state, data, _POSITIONS, rng, time)
        config = jax.device_put(replace(config, words=Stream.VERSION_PLANS.words(self.seed)))
        if briefing := Briefing.of(config, positions, time):
            # Those who act on one version are a team, and are taken to be as many as acted on the last.
            crowd = max(int(self.team.agents), reported - self._reported if self._reported else 0)
            briefing = briefing._replace(peers=np.full(self.shape[0], -(-crowd // self.shape[0])))

        def plan(rows: np.ndarray, size: int) -> Any:
            requests = Requests(rows, positions[rows % len(positions)], None, np.ones(1, bool), None, briefing)
            return rank_batch(config, data, version, requests, size)

        capacity = max(min(1 << (total - 1).bit_length(), _BATCH), self.count)
        plans = plan_in_batches(self.config, plan, total, capacity, cores=1)  # the others are left for serving
        require_solved(plans.failed.any(), self.clock.epoch)

        clock = (self.clock.restarted() if renews else self.clock).after_news(data.visits).at(np.int64(time))
        if clock.due:
            clock = to_host(clock.begin_epoch(self.team, data.visits))
        self.clock, self.sampler_state, self._reported = clock, state, reported
        epochs = np.broadcast_to(clock.epoch_of(np.arange(self.shape[0])), self.shape[0])
        return Draws(version, plans.policies.reshape(self.shape), epochs.tolist())
