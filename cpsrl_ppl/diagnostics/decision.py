"""A few plain sentences about advice from a log, or a user's rule: what changes, the gain, and how sure that is."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..advice import Evaluation, Recommendation
from ..advice.api import DISAGREEMENT
from ..advice.results import percent
from ..spec.labels import END
from .verdict import Finding, counted, listed

THIN = 10  # rows: a choice that rests on fewer is thin
_SURE, _LIKELY = 0.95, 0.75
_MOST_GROUPS = 4


def findings(result: Evaluation) -> list[Finding]:
    """What a report about a decision opens with."""
    found = [_changes(result), _gain(result)]
    if result.uplift_interval != (0, 0) or result.uplift:
        found += [_certainty(result), *_second_opinion(result)]
    return found


def with_interval(value: float, interval: tuple[float, float], sign: str = "") -> str:
    """To two significant digits of the interval's width."""
    width = max(interval[1] - interval[0], 1e-9 * abs(value)) if interval[1] > interval[0] else abs(value) / 100
    decimals = 1 - int(np.floor(np.log10(width))) if width else 0
    style = f"{sign}z,.{max(decimals, 0)}f" if decimals <= 8 and abs(value) < 1e15 else f"{sign}z.3g"
    middle, low, high = (f"{x:{style}}".replace("-", "−") for x in (value, *interval))
    return middle if low == high else f"{middle} (90% interval {low} to {high})"


def state_name(result: Evaluation, state: int | np.integer) -> str:
    label = result.space.label(int(state))
    return " · ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def by_importance(result: Evaluation) -> np.ndarray:
    """The states that change, starting with the one in which most steps would."""
    rules = result.probabilities.reshape(-1, *result.space.shape)
    moved = abs(rules - result.problem.model.today).sum(-1).mean(0) * result.occupancy
    order = np.argsort(-moved, kind="stable")
    return order[result.changes[order]]


def _changes(result: Evaluation) -> Finding:
    is_advice, changed = isinstance(result, Recommendation), by_importance(result)
    question = "What should change?" if is_advice else "What does the rule change?"
    shares = result.problem.rows.shares
    if not len(changed):
        if not is_advice:
            return Finding(question, "note", "Nothing: this is the policy that wrote the log.")
        if (shares > 0).sum(-1).max() == 1:
            return Finding(question, "note", "Nothing can be said: the log never tried a second action in any state.")
        return Finding(question, "note", "Nothing: go on as today. The log gives no good evidence for a change.")
    rules, told = result.probabilities.reshape(-1, *result.space.shape), result.changes.copy()
    groups: dict[str, dict[range, None]] = defaultdict(dict)  # ordered sets
    runs = _runs(result, rules[0])
    for state in changed:
        if runs[state] not in (group := groups[result.in_words(rules[0, state])]):
            group[runs[state]] = None
            told[runs[state]] = True
    where = " and ".join(result.problem.log.state_columns) or "the state"
    sentences = [
        f"Choose “{action}” where {where} is {listed([_named(result, run) for run in group], 'or')}."
        for action, group in list(groups.items())[:_MOST_GROUPS]
    ]
    if np.count_nonzero(~result.space.terminal) == 1:
        sentences = [f"Choose “{next(iter(groups))}”."]
    if len(groups) > _MOST_GROUPS:
        sentences.append(f"In all, {counted(len(changed), 'state')} change.")
    if 0 < len(kept := np.flatnonzero(shares.any(-1) & ~told)) <= _MOST_GROUPS:
        mixes = [f"{state_name(result, state)}: {result.in_words(shares[state])}" for state in kept]
        sentences.append(f"Go on as today in {'; in '.join(mixes)}.")
    elif len(kept):
        sentences.append(f"In the other {len(kept):,} states, go on as today.")
    if is_advice and (result.probability_better < _LIKELY or (result.doubly_robust and result.doubly_robust.disagrees)):
        sentences.insert(0, "Nothing yet, except as a trial. The most promising one is this.")
    if len(rules) > 1:
        sentences.append("Some actions differ at later steps.")
    return Finding(question, "note", " ".join(sentences))


def _runs(result: Evaluation, rule: np.ndarray) -> list[range]:
    """For each state, the neighbours that share its rule, if the states are bins or whole numbers; else itself."""
    log, states = result.problem.log, result.space.states
    is_binned = len(log.state_columns) == 1 and log.state_columns[0] in log.state_bins
    is_ordered = is_binned or all(type(each) is int for each in states if each != END)
    logged = set(log.state_names) - {END}  # a prior may have put them in another order
    is_ordered &= [each for each in states if each in logged] == [each for each in log.state_names if each != END]
    rule = np.where(result.space.terminal[:, None], np.nan, rule)
    ends = np.append(np.flatnonzero(np.diff(rule, axis=0).any(-1) | (not is_ordered)) + 1, len(rule)).tolist()
    return [run for run in map(range, [0, *ends], ends) for _ in run]


def _named(result: Evaluation, run: range) -> str:
    first, last = (state_name(result, state) for state in (run[0], run[-1]))
    if first.startswith("[") and len(run) > 1:
        return f"from {first[1:].partition(',')[0]} up to {last[:-1].partition(', ')[2]}"
    return first if len(run) == 1 else f"{first} to {last}"


def _gain(result: Evaluation) -> Finding:
    today = with_interval(result.logged_value, result.logged_interval)
    if result.uplift_interval == (0, 0) and not result.uplift:
        return Finding("What is today's policy worth?", "note", f"{today}, measured as the {result.criterion}.")
    gain, share = with_interval(result.uplift, result.uplift_interval, "+"), ""
    if result.logged_interval[0] > 0 or result.logged_interval[1] < 0:
        ratio = result.uplift / abs(result.logged_value)
        share = f", or {ratio:+.{0 if abs(ratio) >= 0.1 else 1}%}".replace("-", "−")
    answer = (
        f"{gain}{share}, measured as the {result.criterion}. Today's policy is worth {today}, and the new one "
        f"{with_interval(result.value, result.interval)}."
    )
    return Finding("What would it gain?", "note", answer)


def _certainty(result: Evaluation) -> Finding:
    chance, robust = result.probability_better, result.doubly_robust
    answer = f"The chance that it beats today is {percent(min(max(chance, 1e-3), 1 - 1e-3))}."
    if isinstance(result, Recommendation):
        answer += " That allows for having chosen it from the same log."
    question = "How sure is that?"
    if robust and robust.disagrees:
        return Finding(question, "warning", "Not at all: the check below contradicts it.")
    if chance >= _SURE:
        return Finding(question, "good", f"The gain is clear. {answer}")
    if chance <= 1 - _SURE:
        return Finding(question, "warning", f"It is clearly worse. {answer}")
    lead = "Likely, but not certain." if chance >= _LIKELY else "The log does not show a gain."
    step = "Try it on a part of the traffic first." if chance >= 0.5 else "Do not switch without a trial."
    return Finding(question, "note" if chance >= _LIKELY else "warning", f"{lead} {answer} {step}")


def _second_opinion(result: Evaluation) -> Iterator[Finding]:
    if robust := result.doubly_robust:
        gain = with_interval(robust.uplift, robust.uplift_interval, "+")
        answer = f"Weighted by them, the gain is {gain}."
        answer = f"No. {answer} {DISAGREEMENT}" if robust.disagrees else f"Yes. {answer}"
        yield Finding("Do the logged probabilities agree?", "warning" if robust.disagrees else "good", answer)


def evidence(result: Evaluation) -> Finding:
    """How much of the MDP the log has tried, and how much of the policy rests on few rows."""
    visits, playable, use = result.problem.rows.visits, result.problem.space.playable, result.assessment.use
    rows = np.column_stack([visits, visits.sum(-1)])
    thin = use[(rows < THIN) & playable.any(-1, keepdims=True)].sum() / use[playable.any(-1)].sum()
    tried, pairs = np.count_nonzero(visits), np.count_nonzero(playable)
    some = "all" if tried == pairs else f"{tried:,} of the"
    answer = f"The log tried {some} {counted(pairs, 'pair')} of state and action."
    if tried < pairs and result.problem.user_prior is None:
        answer += " It says nothing about the others, which only a trial can judge."
    share = percent(thin).capitalize() if thin else "None"
    answer += f" {share} of the policy's steps rest on fewer than {THIN} rows."
    return Finding("Where is the evidence thin?", "warning" if thin > 0.1 else "note", answer)
