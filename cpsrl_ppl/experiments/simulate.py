"""`simulate`: regret over team sizes, strategies and replications."""

import contextlib
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from ..inference.prior import compile_prior
from ..ppl.tracing import PriorFunction
from ..runners.cluster import distributed
from ..runners.sweep import local
from ..runners.sweep.journal import Journal, as_begun
from ..runners.sweep.study import Study, checkpoint_steps, total_steps
from ..runners.sweep.tasks import Task
from ..runtime.arrays import with_float64
from ..runtime.checks import whole_number
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..storage.files import reserved
from ..team.protocols import TeamProtocol, checked_protocol
from ..team.sharing import Sharing, rule_of
from ..team.strategies import Strategy, strategy_of

if TYPE_CHECKING:  # these import pandas, which can wait until the loop is compiling
    from ..logs.table import Source
    from ..results.run import Run


@with_float64
def simulate(
    prior: PriorFunction,
    protocol: TeamProtocol,
    *,
    agents: int | Sequence[int],
    episodes: int | None = None,
    steps: int | None = None,
    env: MDP | None = None,
    experience: "Experience | Source | None" = None,
    strategy: str | Strategy | Sequence[str | Strategy] = "thompson",
    groups: Iterable[Hashable] | None = None,
    sharing: Sharing | Sequence[Sharing | None] | None = None,
    replications: int = 1,
    seed: int = 0,
    inference: str = "auto",
    checkpoints: Iterable[int] | None = None,
    progress: bool | None = None,
    resume: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
) -> "Run":
    """Let teams learn an MDP, and record their regret.

    Args:
        prior: a NumPyro function of no arguments that returns a `cp.MDP`, or a batch with one for each group.
        protocol: `cp.Episodic(horizon=H)` or `cp.Continuing()`.
        agents: the team size. A list adds the dimension `agents`.
        episodes, steps: how long each agent plays; give one.
        env: the true MDP. By default each replication draws one from the prior, the same for every team.
        experience: what every team knows at the start: a `cp.Experience`, or a file or table for `cp.read_log`.
            Without `env`, true MDPs then come from the posterior given it.
        strategy: a name or a `cp.Strategy`. A list adds the dimension `strategy`.
        groups: the group of each agent, by name or index. By default agent i is in group i mod G.
        sharing: when agents hear of each other's steps: a rule from `cp.sharing`, by default at once. A list adds the
            dimension `sharing`, with the same true MDPs under each rule.
        replications: independent repeats.
        seed: the same seed gives the same run.
        inference: `"nuts"` samples even the conjugate sites with NUTS.
        checkpoints: the steps at which to keep the posterior. By default five, evenly spaced in log time.
        progress: show a progress bar. By default only on a terminal.
        resume: a folder in which to keep work as it is done. The same call then carries on from what is there.
        cluster: play on a Ray cluster: its address, `"auto"` for the one in use, or `"local"` to start one.

    If a replication fails, the others still finish. The error then raised names it, and has the rest as its `run`.
    """
    protocol = checked_protocol(protocol)
    sizes = [whole_number("agents", n) for n in as_list("agents", agents)]
    chosen = [strategy_of(each) for each in as_list("strategy", strategy)]
    for name, values in (("agents", sizes), ("strategy", [each.label for each in chosen])):
        if len(set(values)) < len(values):
            raise ValueError(f"{name} lists the same entry twice")
    rules = _labelled([rule_of(each) for each in as_list("sharing", sharing)])
    steps = total_steps(protocol, episodes, steps)
    replications, seed = whole_number("replications", replications), whole_number("seed", seed, 0)
    stops = checkpoint_steps(protocol, steps, checkpoints)
    if not isinstance(experience, Experience | None):
        from ..logs import read_log

        experience = read_log(experience)

    compiled, folder = compile_prior(prior, inference), None if resume is None else Path(resume)
    with reserved(folder) if folder else contextlib.nullcontext():
        folders = [folder / f"sharing-{i}" if folder and i else folder for i in range(len(rules))]
        compiled = as_begun(compiled, folder)
        study = Study.of(compiled, protocol, env, chosen, sizes, steps, replications, seed, stops, experience, groups)
        studies = [study.under(rule, inspected=i == 0) for i, rule in enumerate(rules.values())]
        journals = dict(zip(rules, map(Journal, studies, folders), strict=True))
        for journal in journals.values():
            with journal:
                _play(journal.study, journal, progress, cluster)
    swept = [name for name, value in (("strategy", strategy), ("agents", agents)) if is_sweep(value)]
    return _gathered(journals, swept, env, is_sweep(sharing))


def _labelled(rules: list[Sharing]) -> dict[str, Sharing]:
    if len(labelled := {repr(rule): rule for rule in rules}) < len(rules):
        raise ValueError("sharing lists the same entry twice")
    return labelled


def _gathered(journals: dict[str, Journal], swept: list[str], env: MDP | None, by_rule: bool) -> "Run":
    """The run of the replications that every team finished. If any failed, an error is raised that holds it."""
    from ..results.run import Run

    failed = [
        (f"replication {task.replication} of {task.strategy} with n = {task.agents}{f' under {label}' * by_rule}", why)
        for label, journal in journals.items()
        for task, why in sorted(journal.failures.items())
    ]
    failures = [f"{what} failed: {why.message}" for what, why in failed]
    unfinished = {task.replication for journal in journals.values() for task in journal.remaining}
    runs = {}
    for label, journal in journals.items():
        if whole := {task: outcome for task, outcome in journal.outcomes.items() if task.replication not in unfinished}:
            runs[label] = Run.of(journal.study, whole, swept, env.space if env else None, failures)
    run = Run.across(runs) if runs and by_rule else next(iter(runs.values()), None)
    if failed:
        raise _handing_over(failed[0][1].kind, failures, run)
    assert run is not None
    return run


def _handing_over(kind: type[Exception], failures: list[str], run: "Run | None") -> Exception:
    others = f". {len(failures) - 1:,} more failed too" if len(failures) > 1 else ""
    finished = f". This error's `run` holds the {run.data.sizes['replication']:,} finished replications" if run else ""
    error: Any = kind(failures[0] + others + finished)
    error.run, error.failures = run, failures
    return error


def _play(study: Study, journal: Journal, progress: bool | None, cluster: str | None) -> None:
    def work(task: Task, steps: int) -> int:
        return steps * (task.agents + 4)  # a step's fixed overhead is about that of four agents

    with tqdm(
        initial=sum(work(task, journal.steps_played(task)) for task in study.tasks),
        total=sum(work(task, study.steps) for task in study.tasks),
        desc=type(study.protocol).__name__.lower(),
        bar_format="{desc}: {percentage:3.0f}%|{bar:30}| {elapsed} spent, {remaining} left",
        disable=None if progress is None else not progress,
        delay=0 if progress else 2,
    ) as bar:

        def report(task: Task, steps: int) -> None:
            with bar.get_lock():
                bar.update(work(task, steps))

        if cluster is None:
            local.play_all(study, journal, report)
        else:
            distributed.play_all(study, journal, report, cluster)


def as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if is_sweep(value) else [value]
    if not values:
        raise ValueError(f"{name} must not be empty")
    return values


def is_sweep(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
