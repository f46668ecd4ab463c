"""What a report shows, and the line that says how to read each figure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import diagnostics, figures
from ..diagnostics import Finding
from ..diagnostics.results import Result, space_of
from ..diagnostics.verdict import counted, number
from ..figures.states import MOST_NODES
from ..figures.style import Figure
from ..results.posterior import Posterior
from ..results.run import Run
from . import tables
from .tables import Table


class Card(NamedTuple):
    title: str
    reading: str
    figure: Figure | None = None
    table: Table | None = None
    image: str | None = None  # the figure, once it is drawn


class Chapter(NamedTuple):
    title: str
    about: str
    findings: list[Finding]
    sections: dict[str, list[Card]]
    settings: dict[str, str]
    routes: Table


def chapter(result: Result) -> Chapter:
    space = space_of(result)
    size = "{} and {}".format(*map(counted, space.member_shape, ("state", "action")))
    size += f", for each of {counted(space.groups, 'group')}" if space.groups else ""
    if isinstance(result, Run):
        settings = result.settings
        title = f"{settings['protocol'].capitalize()} run"
        about = (
            f"Teams of n = {', '.join(map(str, sorted(settings['agents'])))} learn an MDP of {size}. Each agent plays "
            f"{counted(settings['steps'], 'step')}, in {counted(settings['replications'], 'replication')}."
        )
        if logged := settings.get("logged_steps"):
            about += f" Each team starts from a log of {counted(logged, 'step')}, which its data below include."
        if len(names := list(settings["strategies"])) > 1:
            about += f" The strategy is {names[0]} where no other is named."
        if chosen := settings["strategies"].get("auto"):
            about += f" Here auto chose {chosen}."
        if "sharing" in settings:
            about += f" The sharing rule is {result.under().settings['sharing']} where no other is named."
        sections = {"The team": _team(result.under()), "Communication": _communication(result)}
        sections["The posterior"] = _contraction(result)
    else:
        title, sections = "Fitted posterior", {"The posterior": _parameters(result)}
        about = f"{counted(int(result.experience.visits.sum()), 'transition')} in {size}."
    sections |= {"The groups": _groups(result), "Trust": _trust(result), "The MDP": _states(result)}
    filled = {name: cards for name, section in sections.items() if (cards := list(section))}
    return Chapter(title, about, diagnostics.verdict(result), filled, tables.settings(result), tables.routes(result))


def _team(run: Run) -> Iterator[Card]:
    sizes, episodic = run.settings["agents"], run.settings["protocol"] == "episodic"
    noise = " Bands are two standard errors." if run.settings["replications"] > 1 else ""
    reading = f"Reward lost so far by each agent, against optimal play. A curve flattens as its team learns.{noise}"
    yield Card("Regret over time", reading, figures.regret_by_time(run))
    if len(sizes) > 1:
        reading = "Lower is better, and the dashed line is the paper's 1/√n."
        floor = " The first episode is played on the same knowledge whatever n is, so it sets a floor (dotted)."
        if next(iter(run.settings["strategies"])) in run.settings.get("growth", {}):
            floor = " The dotted line is the first episode, in which this team already learns."
        yield Card("Regret against team size", reading + floor * episodic, figures.regret_by_size(run))
    reading = (
        f"The theorems bound the team's regret by {'H' if episodic else 'D'}·√(SA·nT) for a Dirichlet prior, and by √S "
        "times that for any other, up to logarithms. Curves that overlap lose nothing by acting at once; those that "
        "end flatter than the dashed line beat that rate."
    )
    yield Card("The theorems' rate", reading, figures.team_regret(run))
    if len(run.settings["strategies"]) > 1:
        reading = "Paired on the same true MDPs, so these bars are tighter. Below the line is better than the first."
        yield Card("Differences between strategies", reading, figures.strategy_differences(run))
    if max(sizes) > 1:
        reading = "Agents disagree where the posterior is unsure, which spreads the team out, and where actions tie."
        yield Card("Diversity of policies", reading, figures.diversity(run))
    if not episodic:
        reading = (
            "The team replans at the start of each epoch. Lines are the most in any replication; dashed, the bound."
        )
        yield Card("Epochs", reading, figures.epochs(run))
    if len(sizes) > 1 or len(run.settings["strategies"]) > 1:
        yield Card("Final regret per agent", "Means over replications, ± one standard error.", table=tables.regret(run))


def _communication(run: Run) -> Iterator[Card]:
    if "sharing" in run.settings:
        reading = "For the largest team, on the same true MDPs. The best rules lie low and to the left."
        yield Card("Regret against communication", reading, figures.regret_by_communication(run))
        yield Card("Sharing rules", "Means over replications, ± one standard error.", table=tables.communication(run))


def _groups(result: Result) -> Iterator[Card]:
    if space_of(result).group_count == 1:
        return
    if isinstance(result, Run):
        team = diagnostics.worst_quarter(result).xs(max(result.settings["agents"]), level="agents").iloc[0]
        reading = (
            "For the largest team, with the worst quarter in red. Within a replication, the worst quarter of the "
            f"groups has a regret of {number(team['worst_quarter'])}, against {number(team['all_groups'])} for all."
        )
        yield Card("Regret by group", reading, figures.regret_by_group(result))
    if result.inspection:
        reading = "Each dot is a group. At 0 it has learnt only from its own steps, and near 1 it rests on the others."
        yield Card("Borrowing", reading, figures.borrowing(result))


def _contraction(run: Run) -> Iterator[Card]:
    if not run.inspection or not (data := diagnostics.contraction(run)).sizes["quantity"]:
        return
    marks = "Lines are the posterior's spread and crosses its error to the truth, so the two should agree."
    if data.sizes["agents"] > 1:
        reading = f"{marks} Rows and rewards are weighted by visits, and unvisited rows are shown apart."
        yield Card("Contraction with team size", reading, figures.contraction_by_size(run))
    if data.sizes["step"] > 1:
        reading = (
            f"For the largest team. {marks} A flat line is not being learnt, and rows widen as new pairs are tried."
        )
        yield Card("Contraction with time", reading, figures.contraction_by_time(run))
    earlier = "the prior and the log" if "logged_steps" in run.settings else "the prior"
    reading = (
        f"Spread falls as n, or time, to this power, from {counted(data.sizes['replication'], 'replication')}. Theory "
        f"gives −0.5 once the data outweigh {earlier}."
    )
    if not data.attrs["whole"]:
        reading += " This MDP is large, so its optimal value was not measured, and its pairs may be a sample."
    yield Card("Fitted exponents", reading, table=tables.exponents(run))
    if len(diagnostics.coverage(run)):
        reading = "Near 0.9 if the true MDP is typical of the prior. Far to the left, the agents are overconfident."
        yield Card("Coverage", reading, figures.coverage(run))
    yield from _identification(run)


def _parameters(posterior: Posterior) -> Iterator[Card]:
    if posterior.inspection["estimates"]:
        reading = "Medians and 90% intervals, before and after the experience."
        yield Card("Parameters", reading, figures.estimates(posterior))
        yield Card("Estimates", "The posterior's median and 90% interval.", table=tables.estimates(posterior))
        yield from _identification(posterior)
    pairs = posterior.inspection["pairs"]
    if pairs["spread"].any():
        reading = (
            "A row that is learnt on its own narrows like the dashed line. Rows that share parameters narrow "
            "together, visited or not."
        )
        yield Card("Contraction with visits", reading, figures.spread_by_visits(posterior))
    if np.ptp(pairs["reward"].values, axis=0).any():
        reading = "Medians and 90% intervals, at pairs from the busiest (top) to the least visited."
        yield Card("Mean rewards", reading, figures.mean_rewards(posterior))


def _identification(result: Result) -> Iterator[Card]:
    if len(diagnostics.identification(result)):
        reading = (
            "A short bar is a parameter that was learnt. One past the dashed line is not identified by these data."
        )
        yield Card("What the data identify", reading, figures.identification(result))


def _trust(result: Result) -> Iterator[Card]:
    if result.inspection and (checks := result.inspection["checks"]):
        reading = (
            "The experience (dot) against replays of it from the prior or the posterior: a bar holds nine in ten, and "
            "a tick is the most surprising. Only a dot past its tick is flagged."
        )
        if (checked := checks.sizes["pair"]) < checks.attrs["visited"]:
            reading += f" A random {checked:,} of the {checks.attrs['visited']:,} visited pairs were checked."
        yield Card("Predictive checks", reading, figures.predictive_checks(result))
        flagged = diagnostics.predictive_checks(result)["flagged"].any()
        reading = "Where to look first." if flagged else "Some pairs must come last: no check was flagged."
        reading += " Each range holds nine in ten replays."
        yield Card("The pairs that fit worst", reading, table=tables.worst_pairs(result))
    if isinstance(result, Run) and not diagnostics.sampler_health(result).empty:
        reading = "Each dot is one refit. Near 1, every agent got an independent draw. Crosses mark divergences."
        yield Card("Sampler health", reading, figures.sampler_health(result))


def _states(result: Result) -> Iterator[Card]:
    if not result.inspection:
        return
    space, is_run = space_of(result), isinstance(result, Run)
    reading = "The first replication's true MDP." if is_run else "The posterior's mean."
    reading += " Arrows are the likeliest moves, and darker states were visited more."
    if not np.all(space.initial):
        reading += " Red rings are starts."
    if space.shape[0] > MOST_NODES:
        reading += f" Of {space.shape[0]:,} states, only those nearest the busiest are drawn."
    yield Card("Graph", reading, figures.mdp_graph(result))
    reading = "For the largest team, in the first replication. " * is_run + "Darker is more, and orange is never."
    yield Card("Visits", reading, figures.visits(result))
    if isinstance(result, Run) and result.snapshots.sizes["step"] > 1:
        reading = "A level below 1 is pairs that are out of reach, or that the team sees no reason to try."
        yield Card("Exploration", reading, figures.explored(result))
