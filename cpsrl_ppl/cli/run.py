"""`cpsrl run`: regret by team size."""

import argparse
import contextlib
import functools
import hashlib
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from .. import envs, priors
from ..experiments.simulate import simulate
from ..figures import regret_overview
from ..ppl.tracing import PriorFunction
from ..reporting import page
from ..reporting.content import Chapter
from ..results.run import Run
from ..runners.sweep.study import total_steps
from ..runtime.checks import ConvergenceError
from ..spec.mdp import MDP
from ..storage.files import InUseError, replacing
from ..team.protocols import Continuing, Episodic, TeamProtocol
from ..team.schedules import SCHEDULES
from ..team.sharing import RULES, Sharing
from ..team.strategies import NAMED
from . import output
from .sources import is_file, load_env, load_prior

_PLOT, _REPORT = "regret.png", "report.html"
_thread = functools.partial(ThreadPoolExecutor, 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prior", nargs="?", default="dirichlet", help="dirichlet (the default), or FILE.py[:FUNCTION]")
    add(
        "--env",
        help=f"the true MDP: {', '.join(envs.__all__)} (each with an optional :SIZE), a Gymnasium id, or "
        "FILE.py[:NAME] (default: one drawn from the prior for each replication)",
    )
    add("--protocol", choices=["episodic", "continuing", "both"], default="both", help="(default: both)")
    add("--agents", type=int, nargs="+", default=[1, 4, 16, 64], metavar="N", help="team sizes (default: 1 4 16 64)")
    add("--horizon", type=int, help="steps in an episode (default: Gymnasium's limit, or 20)")
    add("--episodes", type=int, default=50, help="length of the episodic run (default: 50)")
    add("--steps", type=int, default=2000, help="length of the continuing run (default: 2000)")
    add("--schedule", choices=list(SCHEDULES), default="doubling", help="of the continuing run")
    add("--strategy", nargs="+", choices=list(NAMED), default=["thompson"], help="(default: thompson)")
    add(
        "--sharing",
        nargs="+",
        metavar="RULE",
        help="instant (the default), delay:STEPS, rounds:STEPS, rounds:xGROWTH, or network:GRAPH[:STEPS] for one team "
        "size, where GRAPH is ring, line, complete, empty or a file of edges",
    )
    add("--replications", type=int, help="(default: 32, or 8 for a prior from a file)")
    add("--seed", type=int, default=0)
    add("--inference", choices=["auto", "nuts"], default="auto", help="nuts samples even conjugate sites with NUTS")
    add("--cluster", metavar="ADDRESS", help="play on the Ray cluster at HOST:PORT, or on a new one if 'local'")
    add = parser.add_argument_group("the ready dirichlet prior").add_argument
    add("--states", type=int, help="without --env (default: 10)")
    add("--actions", type=int, help="without --env (default: 5)")
    add("--concentration", type=float, help="(default: fitted to the experience with --env, else 1)")
    add("--rewards", choices=["known", *priors.LEARNT_REWARDS], help="(default: normal-gamma with --env, else normal)")
    add("--known-support", action="store_true", default=None, help="tell it which transitions --env can make")
    output.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    env, limit = load_env(options.env) if options.env else (None, None)
    prior = _prior(options, env)
    rules = [_rule(text, max(options.agents)) for text in options.sharing or ["instant"]]
    horizon = (limit or 20) if options.horizon is None else options.horizon
    protocols: dict[str, TeamProtocol] = {"episodic": Episodic(horizon), "continuing": Continuing(options.schedule)}
    steps = {
        "episodic": total_steps(protocols["episodic"], options.episodes, None),
        "continuing": total_steps(protocols["continuing"], None, options.steps),
    }
    names = list(protocols) if options.protocol == "both" else [options.protocol]
    files = [*(f"{name}.nc" for name in names), _PLOT, _REPORT]
    replications = (8 if is_file(options.prior) else 32) if options.replications is None else options.replications

    def claimed(file: str) -> Path:
        """The path of a result. A marker file lets this command overwrite it when it resumes."""
        (work / f"{file}.claimed").touch()
        return work.parent / file

    runs: list[Run] = []
    chapters, failure = [], None

    def chapter_of(run: Run, saved: Future[None]) -> Chapter:
        saved.result()  # which makes the run's measurements
        return page.drawn_chapter(run)

    def plot() -> None:
        with replacing(claimed(_PLOT)) as scratch:
            regret_overview(runs).savefig(scratch, format="png", dpi=150)

    # A run is saved and drawn while the next compiles. Matplotlib's settings are global, so only one thread draws.
    with _work_folder(options, files) as work, _keeping(work), _thread() as saver, _thread() as artist:
        for name in names:
            play = functools.partial(
                simulate,
                prior,
                protocols[name],
                agents=options.agents,
                steps=steps[name],
                env=env,
                strategy=options.strategy if len(options.strategy) > 1 else options.strategy[0],
                sharing=rules if len(rules) > 1 else rules[0],
                replications=replications,
                seed=options.seed,
                inference=options.inference,
                progress=True,
                resume=work / name,
                cluster=options.cluster,
            )
            try:
                run = play()
            except (ConvergenceError, ValueError) as error:  # report what did finish, and then fail
                if (finished := getattr(error, "run", None)) is None:
                    raise
                run = finished
                failure = failure or type(error)(
                    f"{run.settings['failures'][0]}. The results hold only finished replications"
                )
            run.settings.update(prior=options.prior, env=options.env or run.settings["env"])
            saved = saver.submit(run.save, claimed(f"{name}.nc"))
            print(describe(run))
            runs.append(run)
            if name == names[-1]:
                plotted = artist.submit(plot)
            chapters.append(artist.submit(chapter_of, run, saved))

        plotted.result()
        page.write([each.result() for each in chapters], claimed(_REPORT))
    print(f"Saved in {work.parent}: open {_REPORT} there")
    if failure:
        raise failure


def describe(run: Run) -> str:
    title = "{protocol}: regret per agent after {steps:,} steps, over {replications} replications ({route} route)"
    table = run.summary().to_string(float_format="{:.4g}".format)
    return "\n".join([title.format(**run.settings), table, *output.slope_lines(run), ""])


@contextlib.contextmanager
def _work_folder(options: argparse.Namespace, files: list[str]) -> Iterator[Path]:
    """Where the command keeps unfinished work, beside its results. The same command finds the same folder."""
    asked = {name: value for name, value in vars(options).items() if name not in ("out", "overwrite", "cluster")}
    if asked["sharing"] is None:  # so that work from before this option is still found
        del asked["sharing"]
    sources = [name.rpartition(".py")[0] + ".py" for name in (options.prior, options.env) if name and is_file(name)]
    digest = hashlib.sha256(repr((sorted(asked.items()), [Path(file).read_bytes() for file in sources])).encode())
    name = f"unfinished-{digest.hexdigest()[:12]}"
    earlier = options.out.glob(name) if options.out else Path("results").glob(f"*/{name}")
    with contextlib.ExitStack() as held:
        for work in sorted(earlier):
            unclaimed = [file for file in files if not (work / f"{file}.claimed").exists()]
            beside_it = argparse.Namespace(**vars(options) | {"out": work.parent})
            with contextlib.suppress(InUseError):  # then that work is not interrupted, but under way
                held.enter_context(output.folder_for(beside_it, unclaimed))
                print(f"Carrying on from {work}", file=sys.stderr)
                break
        else:
            work = held.enter_context(output.folder_for(options, files)) / name
        yield work


@contextlib.contextmanager
def _keeping(work: Path) -> Iterator[None]:
    """Remove the folder of unfinished work once the block has finished it."""
    try:
        yield
    except KeyboardInterrupt:
        if work.exists():
            print(f"The work so far is kept in {work}: give the same command to carry on", file=sys.stderr)
        raise
    shutil.rmtree(work)


def _rule(text: str, agents: int) -> Sharing:
    name, _, setting = text.partition(":")
    if name not in RULES:
        raise ValueError(f"--sharing must start with one of {', '.join(RULES)}, not {text!r}")
    try:
        return RULES[name].parse(setting, agents)
    except (TypeError, ValueError) as error:
        raise ValueError(f"--sharing {text} cannot be read (see --help): {error}") from None


def _prior(options: argparse.Namespace, env: MDP | None) -> PriorFunction:
    names = ("states", "actions", "concentration", "rewards", "known_support")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if is_file(options.prior):
        if given:
            raise ValueError(f"--{next(iter(given)).replace('_', '-')} is for the ready prior, not one from a file")
        return load_prior(options.prior)
    if options.prior != "dirichlet":
        raise ValueError(f"the prior must be dirichlet or FILE.py[:FUNCTION], not {options.prior!r}")
    if env:
        if given.keys() & {"states", "actions"}:
            raise ValueError("--env sets the states and actions: leave out --states and --actions")
        return priors.like(env, **given)
    if options.known_support or options.rewards == "known":
        raise ValueError("--known-support and --rewards known need an --env to know them from")
    return priors.dirichlet(**{"states": 10, "actions": 5} | given)
