"""The experiments of Chen et al., "Society of Agents" (NeurIPS 2022).

The paper leaves their settings to its appendix, so these come from code that appears to be the authors' own. True rows
are Dirichlet(1), and true rewards are |N(0, 1)|, paid without noise. The agents assume N(0, 1) means and unit noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from .. import priors
from ..results.run import Run
from ..runtime.checks import whole_number
from ..spec.mdp import MDP
from ..team.protocols import Continuing, Episodic, TeamProtocol
from .simulate import simulate


class Experiment(NamedTuple):
    protocol: TeamProtocol
    states: int
    actions: int
    steps: int
    agents: tuple[int, ...]
    mdps: int
    authors: tuple[float, ...] = ()  # regret per agent and step at those team sizes, from their plotting script


EXPERIMENTS = {
    "episodic": Experiment(
        Episodic(75), 20, 10, 30 * 75, (2, 4, 10, 20, 50, 100), 10, (0.2784, 0.1895, 0.0971, 0.0649, 0.0411, 0.0381)
    ),
    "continuing": Experiment(Continuing(), 10, 5, 2000, (2, 4, 10, 20, 50), 20),
}


def reproduce(
    experiment: Experiment,
    agents: Sequence[int] | None = None,
    mdps: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Run:
    """One replication in each true MDP. These do not come from the agents' prior, so each is its own `simulate`."""
    count = whole_number("mdps", experiment.mdps if mdps is None else mdps)
    pairs, rng = (experiment.states, experiment.actions), np.random.default_rng(whole_number("seed", seed, 0))
    prior = priors.dirichlet(*pairs)
    runs: list[Run] = []
    for _ in tqdm(range(count), type(experiment.protocol).__name__.lower(), unit="MDP", disable=not progress):
        env = MDP(rng.dirichlet(np.ones(pairs[0]), pairs), abs(rng.standard_normal(pairs)))
        run = simulate(
            prior,
            experiment.protocol,
            agents=list(agents or experiment.agents),
            steps=experiment.steps,
            env=env,
            seed=int(rng.integers(2**32)),
            checkpoints=[] if runs else None,
            progress=False,
        )
        runs.append(run)
    data = xr.concat([run.data for run in runs], "replication").assign_coords(replication=range(count))
    about = {
        "replications": count,
        "seed": seed,
        "env": "Dirichlet(1) rows and |N(0, 1)| rewards",
        "prior": "dirichlet",
    }
    return replace(runs[0], data=data, settings=runs[0].settings | about)


def beside_authors(experiment: Experiment, run: Run) -> pd.DataFrame:
    """Regret per agent and step by team size, and the authors' figure and our ratio to it where they give one."""
    table = run.summary().droplevel("strategy")[["regret", "se"]].sort_index() / experiment.steps
    if not experiment.authors:
        return table
    table["authors"] = pd.Series(experiment.authors, experiment.agents)
    return table.assign(ratio=table["regret"] / table["authors"])
