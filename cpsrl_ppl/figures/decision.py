"""Pictures of advice from a log, or of a user's rule."""

import numpy as np

from ..advice import Evaluation, Recommendation
from ..diagnostics.decision import by_importance, state_name
from ..diagnostics.results import checked
from .style import BLUE, GREY, HEIGHT, PALETTE, REFERENCE, Axes, Figure, finished, panel, text

MOST_STATES = 120
_LABELS = 24


def gain(result: Evaluation, ax: Axes = None) -> Figure:
    """The values of today's policy and the new one, with their 90% intervals."""
    bars = [("today", checked(result, Evaluation).logged_value, result.logged_interval, GREY)]
    if result.changes.any():
        bars.append((_name(result), result.value, result.interval, BLUE))
        if robust := result.doubly_robust:
            bars.append((f"{_name(result)},\ndoubly robust", robust.value, robust.interval, PALETTE[1]))
    ax = panel(ax, result.criterion, "", height=HEIGHT * 0.65)
    for place, (_, value, interval, colour) in enumerate(bars):
        ax.plot(interval, [place, place], color=colour, linewidth=7, alpha=0.35, solid_capstyle="butt")
        ax.plot(value, place, "o", color=colour, markersize=9)
    ax.axvline(result.logged_value, **REFERENCE)
    ax.set(yticks=range(len(bars)), yticklabels=[bar[0] for bar in bars], ylim=(len(bars) - 0.4, -0.6))
    ax.locator_params(axis="x", nbins=5)
    return ax.figure


def uplift(result: Evaluation, ax: Axes = None) -> Figure:
    """The chance of gaining at least each amount over today."""
    draws = np.sort(checked(result, Evaluation).assessment.uplift.draws)
    chance = np.linspace(1, 0, len(draws))
    shown = (chance >= 0.005) & (chance <= 0.995)
    ax = panel(ax, "gain over today", "chance of at least this", height=HEIGHT * 0.65)
    ax.plot(draws[shown], chance[shown], color=BLUE)
    ax.axvline(0, **REFERENCE)
    ax.plot(0, result.probability_better, "o", color=BLUE)
    ax.set(ylim=(-0.04, 1.06), yticks=[0, 0.5, 1], yticklabels=["0%", "50%", "100%"])
    ax.locator_params(axis="x", nbins=5)
    return ax.figure


def policy(result: Evaluation, ax: Axes = None) -> Figure:
    """In each state, the share of each action today, and beside it under the new policy's first step."""
    today = checked(result, Evaluation).problem.rows.shares
    new = result.probabilities.reshape(-1, *today.shape)[0] * (result.changes | today.any(-1))[:, None]
    states = np.flatnonzero(new.any(-1) & ~result.space.terminal)
    if len(states) > MOST_STATES:
        ranked = np.append(by_importance(result), np.argsort(-result.occupancy * ~result.changes, kind="stable"))
        states = np.sort(list(dict.fromkeys(ranked[np.isin(ranked, states)]))[:_LABELS])
    use = (2 * new[states] * result.changes[states, None] + today[states]).sum(0)
    named = np.sort(np.argsort(-use, kind="stable")[: min(np.count_nonzero(use), len(PALETTE))])
    ax = panel(ax, "", "", height=1.1 + 0.22 * min(len(states) + 2, _LABELS))
    places, thickness = np.arange(len(states)), 0.8 if len(states) <= _LABELS else 1
    for left, shares in ((0, today[states]), (1.08, new[states])):
        ends = left + shares[:, named].cumsum(-1)
        for action, end, colour in zip(named, ends.T, PALETTE, strict=False):
            label = None if left else text(result.space.actions[action])
            ax.barh(places, shares[:, action], thickness, end - shares[:, action], color=colour, label=label)
        if len(named) < np.count_nonzero(use):
            others = shares.sum(-1) - shares[:, named].sum(-1)
            ax.barh(places, others, thickness, ends[:, -1], color="#d5d9de", label=None if left else "others")
    changed = places[result.changes[states]]
    ax.plot(np.full(len(changed), 2.13), changed, "<", color="black", markersize=5 if len(states) <= _LABELS else 3)
    ticks = places[:: -(-len(states) // _LABELS)]
    ax.set(yticks=ticks, yticklabels=[text(state_name(result, state), 22) for state in states[ticks]])
    ax.set(xticks=[0.5, 1.58], xticklabels=["today", _name(result)], xlim=(0, 2.18), ylim=(len(states) - 0.4, -0.6))
    ax.set_ylabel(text(", ".join(result.problem.log.state_columns), 40))
    ax.grid(False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return finished(ax)


def _name(result: Evaluation) -> str:
    return "advice" if isinstance(result, Recommendation) else "rule"
