"""A few plain sentences about a result, computed from its diagnostics."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ..analysis.contraction import REWARDS, ROWS
from ..results.posterior import Posterior
from ..results.run import Run
from .contraction import coverage, identification
from .model_checks import predictive_checks, sampler_health, worst_pairs
from .results import Result, checked, first_rule, space_of
from .team import learning, visits

_NAMED = 4
_DOUBT = 0.01
_LOW_COVERAGE = 0.7
_UNEXPECTED = {"transitions": "transitions", "mean reward": "mean rewards", "reward noise": "noise in the rewards"}


class Finding(NamedTuple):
    question: str
    status: Literal["good", "warning", "note"]
    answer: str


def verdict(result: Result) -> list[Finding]:
    """What a report opens with."""
    findings = [*(_team(first_rule(result)) if isinstance(result, Run) else ()), _trust(checked(result))]
    return [*findings, _prior(result), _unknown(result)] if result.inspection else findings


def number(value: float) -> str:
    """Three significant digits, with a true minus sign."""
    text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:z.3g}"
    return text.replace("-", "−") if np.isfinite(value) else "–"


def plus_minus(value: float, error: float, digits: int | None = None) -> str:
    """`value ± error`, to two significant digits of the error or about `digits` decimals. Omits a NaN error."""
    if not (np.isfinite(value) and error > 1e-9 * abs(value)):
        return number(value if digits is None else round(value, digits))
    needed = max(-int(np.floor(np.log10(error))), -1)
    digits = needed + 1 if digits is None else max(digits, min(needed, digits + 1))
    return f"{value:z,.{digits}f}\u00a0±\u00a0{error:,.{digits}f}".replace("-", "−")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _team(run: Run) -> Iterator[Finding]:
    strategy, sizes = run.data["strategy"].values[0], sorted(run.data["agents"].values.tolist())
    if run.left_out:
        answer = (
            f"No. All below leaves out {counted(run.left_out, 'replication')} of {run.settings['replications']:,}, "
            f"and may be biased by that. First, {run.settings['failures'][0]}."
        )
        yield Finding("Did every replication finish?", "warning", answer)
    yield _learning(run, strategy, sizes[-1])
    yield _scaling(run, strategy, sizes)
    if run.data.sizes["strategy"] > 1:
        yield _strategies(run, strategy, sizes[-1])


def _strategies(run: Run, first: str, size: int) -> Finding:
    parts = []
    for name, (gap, error) in run.differences().xs(size, level="agents").iterrows():
        doubt = "" if abs(gap) > 2 * error else ", which is within the noise"
        doubt = doubt if np.isfinite(error) else " in a single replication"
        amount = f"{plus_minus(abs(gap), error)} {'more' if gap > 0 else 'less'}{doubt}" if gap else "the same"
        parts.append(f"{name} has {amount}")
    best = run.summary()["regret"].xs(size, level="agents").idxmin()
    answer = (
        f"With {counted(size, 'agent')}, {best} has the least regret per agent. Against {first} on the same true MDPs, "
        f"{'; '.join(parts)}."
    )
    return Finding("Which strategy is best?", "note", answer)


def _learning(run: Run, strategy: str, size: int) -> Finding:
    question, (early, late, _, fell) = "Is the team learning?", learning(run).loc[strategy, size]
    if np.isnan(late):
        return Finding(question, "note", "The run is too short to tell.")
    if max(abs(early), abs(late)) < 1e-9:
        return Finding(question, "note", "It has nothing to learn: it plays optimally from the start.")
    if early <= 0:
        answer = (
            "Its early regret is negative, as happens when the start is better than the long run, so there is no "
            f"fall to measure. In the last quarter, regret per agent and step is {number(late)}."
        )
        return Finding(question, "note", answer)
    rates = (
        f"With {counted(size, 'agent')}, regret per agent and step {'fell' if fell else 'went'} from {number(early)} "
        f"in the first tenth of the run to {number(late)} in its last quarter."
    )
    if fell:
        return Finding(question, "good", f"Yes. {rates}")
    return Finding(question, "warning", f"Not clearly. {rates} A longer run or a better informed prior may be needed.")


def _scaling(run: Run, strategy: str, sizes: list[int]) -> Finding:
    question, table = "What do more agents buy?", run.summary().loc[strategy]
    least, most = (plus_minus(*table.loc[n, ["regret", "se"]]) for n in (sizes[0], sizes[-1]))
    if len(sizes) == 1:
        answer = f"This run has one team size, n = {sizes[0]:,}, whose regret per agent is {most}. Sweep n to find out."
        return Finding(question, "note", answer)
    answer = f"Regret per agent goes from {least} with {counted(sizes[0], 'agent')} to {most} with {sizes[-1]:,}."
    (slope, error), *later = run.slopes().loc[strategy].values
    if np.isfinite(slope):
        answer += f" That is n to the power {plus_minus(slope, error, 2)}"
        if later and np.isfinite(later[0][0]):
            answer += f", or {plus_minus(later[0][0], later[0][1], 2)} without the first episode"
        answer += "; the paper's bound has −0.5."
        answer += " That bound is for one MDP, and here the agents are spread over groups." * ("groups" in run.settings)
        answer += " A log flattens that, as far as it outweighs the team's own steps." * (
            "logged_steps" in run.settings
        )
    return Finding(question, "good" if slope + 2 * error < 0 else "note", answer)


def _trust(result: Result) -> Finding:
    question, health = "Can the posterior be trusted?", sampler_health(result)
    sound = not health["flagged"].any()
    if health.empty:
        answer = "Every draw is exact, since the prior is conjugate."
    elif result.route == "enumerated":
        answer = "Every draw is exact, since the prior's discrete sites are enumerated and the rest is conjugate."
    else:
        worst, fits = health.max(), health["refits"].sum()
        answer = (
            f"{'Gibbs sampling' if result.route == 'gibbs' else 'NUTS'} {'was healthy' if sound else 'was in trouble'}"
            f"{f' over {fits:,} refits' if fits > 1 else ''}. At worst, R-hat was {worst['r_hat']:.2f}, "
            f"{worst['divergent']:.1%} of draws diverged and {worst['repeated']:.0%} were repeats."
        )
        # Format 1 recorded the rule by which a refit stopped, which every refit therefore passed.
        if sound and (health["r_hat"].isna().any() or getattr(result, "origin", None) == 1):
            return Finding(
                question, "note", "This run holds no independent check of its chains. Play it again to tell."
            )
        answer += " No check can see a mode that both the chains and the search for modes missed." * sound
    missed: list[str] = []
    if isinstance(result, Run) and result.inspection and len(covered := coverage(result)):
        missed = list(covered.index[covered["flagged"]])
        shown = missed or [name for name in (ROWS, REWARDS) if name in covered.index] or covered.index[:1]
        shares = listed([f"{covered.loc[name, 'coverage']:.0%} of the time for the {name}" for name in shown])
        answer += f" {'But its' if missed and sound else 'Its'} 90% intervals held the truth {shares}."
        if missed and not result.settings["env"].startswith("drawn from the "):
            answer += " Intervals need only be right on average over the prior, and this MDP is not typical of it."
        if sound and not missed and covered.loc[shown, "coverage"].min() < _LOW_COVERAGE:
            return Finding(question, "note", f"It takes more replications to tell. {answer}")
    if sound and not missed and result.inspection and predictive_checks(result)["flagged"].any():
        return Finding(question, "note", f"Only as far as its prior can be. {answer}")
    good = sound and not missed
    return Finding(question, "good" if good else "warning", f"{'Yes' if good else 'Not fully'}. {answer}")


def _prior(result: Result) -> Finding:
    question, checks = "Is the prior wrong?", predictive_checks(result)
    if checks.empty:
        return Finding(question, "note", "There is no experience to check it against.")
    if sampler_health(result)["flagged"].any() and checks["p_value"].min() < _DOUBT:
        answer = "That cannot be told. Some checks fail, but so did the sampler, which may be the cause. Mend it first."
        return Finding(question, "note", answer)
    if not checks["flagged"].any() and (least := checks["p_value"].min()) < _DOUBT:
        belief, statistic = checks["p_value"].idxmin()
        answer = (
            f"Perhaps. No check fails outright, but the {belief} gives the {_UNEXPECTED[statistic]} p = {least:.3f}."
        )
        return Finding(question, "note", answer)
    if not checks["flagged"].any():
        answer = "No sign of it. The data look like replays drawn from the prior, and like those from the posterior."
        return Finding(question, "good", answer)
    worst = worst_pairs(result, 3)
    belief, failed = worst["belief"][0], checks.index[checks["flagged"]]
    what = listed([_UNEXPECTED[statistic] for kind, statistic in failed if kind == belief])
    pairs = "; ".join(dict.fromkeys(f"state {row.state}, action {row.action}" for row in worst.itertuples()))
    if belief == "posterior":
        answer = f"Yes. Even after learning, it cannot reproduce the {what}, so widen it or change its form."
    else:
        answer = f"Partly. It did not expect the {what}, which can slow learning, but the posterior fits them now."
    return Finding(question, "warning", f"{answer} The worst fits: {pairs}.")


def _unknown(result: Result) -> Finding:
    counts, table = visits(result), identification(result)
    unvisited, pairs = int((counts == 0).sum()), int(counts.count())
    sentences = []
    if (vague := ~table["identified"]).any():
        sites = vague.groupby(table["site"], sort=False).agg(["sum", "size"]).query("sum > 0")
        names = [name if size == 1 else f"{n} of the {size} entries of {name}" for name, n, size in sites.itertuples()]
        sentences.append(
            f"The data do not identify {listed(names)}: at least {table['ratio'][vague].min():.0%} of the prior's "
            "spread remains. Either the data are too few, or they fix only a combination of parameters."
        )
    elif len(table):
        sentences.append(f"Every parameter has narrowed, to at most {table['ratio'].max():.0%} of its prior spread.")
    who = "The experience" if isinstance(result, Posterior) else "The largest team"
    asides = {"logged_steps": "with its log", "sharing": "as far as it has shared its steps"}
    if isinstance(result, Run) and (shown := [aside for name, aside in asides.items() if name in result.settings]):
        who += f", {' and '.join(shown)},"
    if unvisited:
        verb = "has nothing on" if isinstance(result, Posterior) else "never tried"
        source = "the prior and on other pairs" if len(table) else "the prior alone"
        sentences.append(f"{who} {verb} {unvisited:,} of the {pairs:,} state-action pairs, which rest on {source}.")
    else:
        allowed = "" if space_of(result).allowed.all() else " that the prior allows"
        rarest = counted(int(counts.min()), "visit")
        sentences.append(f"{who} covers all {pairs:,} state-action pairs{allowed}, the rarest with {rarest}.")
    return Finding("What remains unknown?", "warning" if vague.any() else "note", " ".join(sentences))


def listed(items: list[str], last: str = "and") -> str:
    items = items if len(items) <= _NAMED + 1 else [*items[:_NAMED], f"{len(items) - _NAMED} others"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
