"""A live team, as the arrays of a checkpoint."""

from dataclasses import replace

from ...sampling import sampler_for
from ...spec.experience import Experience
from ...spec.steps import Steps
from ...storage.archive import Arrays, nested, under
from ...storage.records import pack_memories, pack_statistics, unpack_memories, unpack_statistics
from .team import LiveTeam


def pack_team(team: LiveTeam) -> Arrays:
    """Copies of the team's arrays by name, so that the team can go on while they are written."""
    settled, waiting, sampler = team.buffer.settled, team.buffer.waiting, sampler_for(team.config.model)
    return nested(
        experience=pack_statistics(settled) | {"extreme_rewards": settled.extreme_rewards},
        waiting={"indices": [waiting.states, waiting.actions, waiting.next_states], "rewards": waiting.rewards},
        reported=team.reported,
        clock=team.clock.pack(),
        planned_on=pack_statistics(team.planned_on),
        sampler=None if team.sampler_state is None else sampler.pack(team.sampler_state),
        refits=team.refits,
        floored=team.floored or None,
        offered=team.offered.ever,
        unused_draws=team.unused_draws,
        memory=pack_memories(team.memories),
        earlier=pack_statistics(team.earlier) if team.earlier else None,
        policies=team.policies,
        planned=team.planned,
        stage=team.stage,
        last_state=team.last_state,
        ended=team.ended,
    )


def unpack_team(arrays: Arrays, team: LiveTeam) -> None:
    """Restore what `pack_team` gave into a new team with the same prior and settings."""
    model, space = team.config.model, team.buffer.settled.space
    settled = Experience.of(unpack_statistics(under(arrays, "experience")), space)
    settled = replace(settled, extreme_rewards=arrays.get("experience/extreme_rewards"))
    team.buffer = team.new_buffer(settled)
    states, actions, next_states = arrays["waiting/indices"]
    slots = space.support.slots(states, actions, next_states)
    team.buffer.add(Steps(states, actions, arrays["waiting/rewards"], next_states, slots=slots))

    team.clock = team.clock.unpack(under(arrays, "clock"))
    team.planned_on = model.trimmed(unpack_statistics(under(arrays, "planned_on")))
    if sampler_state := under(arrays, "sampler"):
        team.sampler_state = sampler_for(model).unpack(sampler_state)
    team.memories = unpack_memories(under(arrays, "memory"), team.memories)
    if team.earlier:
        team.earlier = unpack_statistics(under(arrays, "earlier"))
    team.reported, team.refits = int(arrays["reported"]), int(arrays["refits"])
    team.offered.ever = arrays.get("offered")
    team.floored = int(arrays.get("floored", 0))
    team.unused_draws, team.policies, team.planned = arrays["unused_draws"], arrays["policies"], arrays["planned"]
    team.stage, team.last_state, team.ended = arrays["stage"], arrays["last_state"], arrays["ended"]
