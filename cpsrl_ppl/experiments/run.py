"""The result of `simulate`."""

import dataclasses
import json
import os
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..core.files import replacing
from ..core.space import Space
from ..core.version import versions
from ..drivers.simulation import Tally
from ..inference.health import Health
from .scaling import regret_table, slope_table
from .study import Outcome, Study, Task

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Run:
    """Regret per agent over time, with the settings that produced it.

    `data` always has the dimensions strategy, agents, replication and step. The properties drop the first two
    unless `simulate` was given a list for them.
    """

    data: xr.Dataset
    settings: dict[str, Any]
    study: Study | None = None
    outcomes: dict[Task, Outcome] | None = None  # of the replications that took snapshots
    space: Space | None = None  # with the names of the prior, or else of the env

    @classmethod
    def of(cls, study: Study, outcomes: dict[Task, Outcome], swept: list[str], env: Space | None) -> Self:
        axes: dict[str, Any] = {
            "strategy": list(study.strategies),
            "agents": study.agents,
            "replication": range(study.replications),
        }
        shape = tuple(len(labels) for labels in axes.values())
        ordered = [outcomes[Task(*labels)] for labels in pd.MultiIndex.from_product(list(axes.values()))]
        records = np.array([outcome.records for outcome in ordered]).reshape(*shape, len(Tally._fields), -1)
        variables = {name: ((*axes, "step"), records[..., i, :]) for i, name in enumerate(Tally._fields)}
        if refits := max(len(outcome.health) for outcome in ordered):
            table = np.full((len(ordered), refits, 1 + len(Health._fields)), np.nan)
            for row, outcome in zip(table, ordered, strict=True):
                row[: len(outcome.health)] = [(step, *health) for step, health in outcome.health]
            for i, name in enumerate(("step", *Health._fields)):
                variables[f"refit_{name}"] = ((*axes, "refit"), table[..., i].reshape(*shape, refits))
        prior, own = study.prior, study.prior.named
        space = replace(
            own,
            state_names=own.state_names or (env or own).state_names,
            action_names=own.action_names or (env or own).action_names,
        )
        settings = {
            "prior": getattr(
                getattr(prior.function, "func", prior.function), "__qualname__", type(prior.function).__name__
            ),
            "route": prior.routing.route,
            "routes": [list(site) for site in prior.routing.sites],
            "protocol": type(study.protocol).__name__.lower(),
            **dataclasses.asdict(study.protocol),
            "steps": study.steps,
            "states": space.shape[0],
            "actions": space.shape[1],
            "env": "fixed" if study.env else "drawn from the prior",
            "strategies": {name: repr(strategy) for name, strategy in study.strategies.items()},
            "agents": study.agents,
            "replications": study.replications,
            "seed": study.seed,
            "swept": swept,
            "versions": versions(),
        }
        kept = {task: outcome for task, outcome in outcomes.items() if outcome.snapshots}
        return cls(xr.Dataset(variables, axes | {"step": study.times}), settings, study, kept, space)

    @property
    def regret(self) -> xr.DataArray:
        """Cumulative expected regret per agent."""
        return self._as_asked(self.data["regret"])

    @property
    def realised_regret(self) -> xr.DataArray:
        """The optimal reward so far less the reward that was paid, per agent."""
        return self._as_asked(self.data["realised_regret"])

    @property
    def epochs(self) -> xr.DataArray:
        """How many times the team planned."""
        return self._as_asked(self.data["epochs"].isel(step=-1, drop=True).astype(int))

    @property
    def health(self) -> xr.Dataset:
        """The sampler's record at each refit, padded with NaN. It is empty on the conjugate route."""
        names = {name: str(name).removeprefix("refit_") for name in self.data if "refit" in self.data[name].dims}
        return self._as_asked(self.data[list(names)].rename(names))

    @property
    def route(self) -> str:
        return self.settings["route"]

    @property
    def routes(self) -> pd.DataFrame:
        """The route of each site of the prior, and why."""
        return pd.DataFrame(self.settings["routes"], columns=["site", "route", "reason"]).set_index("site")

    def summary(self) -> pd.DataFrame:
        """Final regret per agent and its standard error, by strategy and team size."""
        return regret_table(self.data)

    def slopes(self) -> pd.DataFrame:
        """The fitted exponent of final regret against team size; if episodic, also without the first episode."""
        return slope_table(self.data, self.settings["protocol"] == "episodic")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `cp.load` reads."""
        labelled = self.data.assign_attrs(
            format="cpsrl run", format_version=FORMAT_VERSION, settings=json.dumps(self.settings)
        )
        with replacing(path) as scratch:
            labelled.to_netcdf(scratch, engine="h5netcdf")

    def __repr__(self) -> str:
        about = "Run({protocol}, {steps} steps, {replications} replications, route {route})".format(**self.settings)
        return f"{about}\n{self.summary().to_string(float_format='{:.4g}'.format)}"

    def _as_asked[T: (xr.DataArray, xr.Dataset)](self, values: T) -> T:
        return values.squeeze(
            [d for d in ("strategy", "agents") if d in values.dims and d not in self.settings["swept"]]
        )


def load(path: str | os.PathLike[str]) -> Run:
    """Read a run that `Run.save` wrote."""
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} is damaged or is not a saved run: {error}") from None
    if data.attrs.get("format") != "cpsrl run":
        raise ValueError(f"{path} is not a saved run")
    if (version := data.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade cpsrl-ppl"
        )
    return Run(data.drop_attrs(), json.loads(data.attrs["settings"]))
