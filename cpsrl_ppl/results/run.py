"""The result of `simulate`."""

import dataclasses
import functools
import html
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.datatree import labels
from ..analysis.run_summaries import summarise_run
from ..analysis.scaling import difference_table, regret_table, slope_table
from ..inference.prior import compile_prior
from ..ppl.tracing import PriorFunction
from ..priors.fitted import Fitted
from ..runners.compiled.loop import RegretTotals
from ..runners.compiled.truth import prior_as_told
from ..runners.sweep.study import Study
from ..runners.sweep.tasks import Outcome, Task
from ..runtime.version import versions
from ..sampling.base import Health
from ..spec.experience import Experience
from ..spec.mdp_spec import MDPSpec
from ..storage.files import FORMAT_VERSION
from ..team.sharing import Instant, Sharing
from . import run_file
from .posterior import Posterior

NO_CHECKPOINTS = (
    "this run kept no checkpoints: give simulate some, or leave checkpoints= out. Of several sharing rules, only the "
    "first keeps them"
)


@dataclass(frozen=True, eq=False)
class Run:
    """Regret per agent over time, with the settings that produced it.

    `data` always has the dimensions strategy, agents, replication and step. The properties drop the first two
    unless `simulate` was given a list for them. A list of sharing rules adds the dimension sharing, and the
    checkpoints are then those of its first rule.
    """

    data: xr.Dataset
    settings: dict[str, Any]
    study: Study | None = None
    outcomes: dict[Task, Outcome] | None = None  # of the replications that took snapshots
    space: MDPSpec | None = None  # with the names of the prior, or else of the env
    stored: dict[str, xr.Dataset] = field(default_factory=dict)  # what a file holds in place of the outcomes
    origin: int = FORMAT_VERSION  # the file format of the release that played it

    @classmethod
    def of(
        cls, study: Study, outcomes: dict[Task, Outcome], swept: list[str], env: MDPSpec | None, failures: list[str]
    ) -> Self:
        axes: dict[str, Any] = {
            "strategy": list(study.strategies),
            "agents": study.agents,
            "replication": sorted({task.replication for task in outcomes}),
        }
        shape = tuple(len(each) for each in axes.values())
        ordered = [outcomes[Task(*task)] for task in pd.MultiIndex.from_product(list(axes.values()))]
        records = np.array([outcome.records for outcome in ordered]).reshape(*shape, len(RegretTotals._fields), -1)
        variables = {name: ((*axes, "step"), records[..., i, :]) for i, name in enumerate(RegretTotals._fields)}
        if refits := max(len(outcome.health) for outcome in ordered):
            table = np.full((len(ordered), refits, 1 + len(Health._fields)), np.nan)
            for row, outcome in zip(table, ordered, strict=True):
                row[: len(outcome.health)] = [(step, *health) for step, health in outcome.health]
            for i, name in enumerate(("step", *Health._fields)):
                variables[f"refit_{name}"] = ((*axes, "refit"), table[..., i].reshape(*shape, refits))
        sizes = np.array(study.agents)[:, None]
        if study.sharing != Instant():
            rounds = np.reshape([outcome.rounds for outcome in ordered], shape)
            variables["rounds"] = tuple(axes), rounds
            variables["messages"] = tuple(axes), rounds * study.sharing.messages_per_round(sizes)
        prior, own, function = study.prior, study.prior.named, study.prior.traced.function
        space = replace(
            own,
            initial=(study.env or own).initial,
            allowed=(study.env or own).allowed,
            state_names=own.state_names or (env or own).state_names,
            action_names=own.action_names or (env or own).action_names,
            group_names=own.group_names or (env or own).group_names,
        )
        coords = axes | {"step": study.times}
        if study.groups is not None:
            members = np.array([np.bincount(study.groups[:n], minlength=space.group_count) for n in study.agents])
            totals = np.reshape([outcome.group_regrets for outcome in ordered], (*shape, -1))  # type: ignore[arg-type]
            variables["group_regret"] = (*axes, "group"), totals / np.where(members, members, np.nan)[:, None]
            coords["group"] = labels(space.group_labels)
        elif space.groups:
            variables["group_regret"] = (*axes, "group"), records[..., 0, -1:]
            coords["group"] = labels(space.group_labels)
        growth = {name: each.growth for name, each in study.strategies.items() if each.growth is not None}
        function = function.start if isinstance(function, Fitted) else function
        settings = {
            "prior": getattr(getattr(function, "func", function), "__qualname__", type(function).__name__),
            "route": prior.routing.route,
            "routes": [list(site) for site in prior.routing.sites],
            "protocol": type(study.protocol).__name__.lower(),
            **dataclasses.asdict(study.protocol),
            "steps": study.steps,
            **({"groups": space.groups} if space.groups else {}),
            **({} if study.sharing == Instant() else {"sharing": repr(study.sharing)}),
            "states": space.member_shape[0],
            "actions": space.shape[1],
            "env": "fixed" if study.env else f"drawn from the {'posterior' if study.start else 'prior'}",
            **({"logged_steps": study.start.steps} if study.start else {}),
            "strategies": {name: repr(strategy) for name, strategy in study.strategies.items()},
            **({"growth": growth} if growth else {}),
            "agents": study.agents,
            "replications": study.replications,
            "seed": study.seed,
            "swept": swept,
            "versions": versions(),
        } | ({"failures": failures} if failures else {})
        kept = {task: outcome for task, outcome in outcomes.items() if outcome.snapshots}
        return cls(xr.Dataset(variables, coords), settings, study, kept, space)

    @classmethod
    def across(cls, runs: dict[str, Self]) -> Self:
        """One run from those of a study under several sharing rules, by their labels."""
        first, refits = next(iter(runs.values())), max(run.data.sizes.get("refit", 0) for run in runs.values())
        parts = [run.data.assign(run.traffic) for run in runs.values()]
        parts = [each.pad(refit=(0, refits - each.sizes["refit"])) if refits else each for each in parts]
        data = xr.concat(parts, "sharing").assign_coords(sharing=list(runs))
        swept = ["sharing", *first.settings["swept"]]
        return replace(first, data=data, settings=first.settings | {"sharing": list(runs), "swept": swept})

    def under(self, rule: Sharing | str | None = None) -> Self:
        """The part of a run over several sharing rules that used this one, by default the first."""
        swept, rules = "sharing" in self.data.dims, self.settings.get("sharing", repr(Instant()))
        rules = rules if swept else [rules]
        if (label := rules[0] if rule is None else str(rule)) not in rules:
            raise ValueError(f"this run's sharing rules are {rules}, not {label!r}")
        if not swept:
            return self
        settings = self.settings | {"sharing": label, "swept": self.settings["swept"][1:]}
        if label not in self._parts:  # kept, so that its measurements are made only once
            part = replace(self, data=self.data.sel(sharing=label, drop=True), settings=settings)
            self._parts[label] = part if label == rules[0] else replace(part, outcomes=None, stored={})
        return self._parts[label]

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
    def rounds(self) -> xr.DataArray:
        """How many times the team exchanged news. By default that is after every step."""
        return self._as_asked(self.traffic["rounds"])

    @property
    def messages(self) -> xr.DataArray:
        """How many were sent: to and from a hub for each agent in a round, or along each link of a network."""
        return self._as_asked(self.traffic["messages"])

    @property
    def group_regret(self) -> xr.DataArray:
        """Final regret per agent in each group, against that group's own optimum. NaN for a group without agents."""
        if "group_regret" not in self.data:
            raise ValueError("this run has no groups: its prior returns a single MDP")
        return self._as_asked(self.data["group_regret"])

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

    @property
    def left_out(self) -> int:
        """How many replications are missing because one of their teams failed. `settings["failures"]` says why."""
        return self.settings["replications"] - self.data.sizes["replication"]

    def summary(self) -> pd.DataFrame:
        """Final regret per agent and its standard error, by any list of sharing rules, strategy and team size."""
        table = self._by_rule(regret_table)
        return table.assign(left_out=self.left_out) if self.left_out else table

    def slopes(self) -> pd.DataFrame:
        """The fitted exponent of final regret against team size; if episodic, also without the first episode."""
        return self._by_rule(lambda data: slope_table(data, self.settings["protocol"] == "episodic"))

    def differences(self) -> pd.DataFrame:
        """Each strategy's final regret less the first's, paired by replication, with its standard error."""
        return self._by_rule(difference_table)

    @functools.cached_property
    def snapshots(self) -> xr.Dataset:
        """The experience at the checkpoints of the first few replications. `visits` is the part to read directly."""
        if self.study and self.outcomes:
            return run_file.pack_snapshots(self.study, self.outcomes)
        return self.stored.get("snapshots", xr.Dataset())

    @functools.cached_property
    def inspection(self) -> dict[str, xr.Dataset]:
        """The measurements behind `cp.diagnostics`, made on first use. There are none without checkpoints."""
        if "sharing" in self.data.dims:
            return self.under().inspection
        if self.study and self.outcomes:
            return summarise_run(self.study, self.outcomes)
        return {name: group for name, group in self.stored.items() if name != "snapshots"}

    def experience(
        self,
        *,
        agents: int | None = None,
        step: int | None = None,
        replication: int | None = None,
        strategy: str | None = None,
    ) -> Experience:
        """What a team had seen at a checkpoint, with any log that it started from.

        By default that is the largest team of the first strategy, at the last checkpoint.
        """
        if not (self.snapshots and self.space):
            raise ValueError(NO_CHECKPOINTS)
        kept = {name: self.snapshots[name].values.tolist() for name in ("strategy", "agents", "replication", "step")}
        chosen = {
            "strategy": kept["strategy"][0] if strategy is None else strategy,
            "agents": max(kept["agents"]) if agents is None else agents,
            "replication": kept["replication"][0] if replication is None else replication,
            "step": kept["step"][-1] if step is None else step,
        }
        for name, value in chosen.items():
            if value not in kept[name]:
                raise ValueError(f"this run kept checkpoints for {name} in {kept[name]}, not {value!r}")
        return run_file.unpack_experience(self.snapshots.sel(chosen), self.space)

    def posterior(
        self, prior: PriorFunction | None = None, *, replication: int | None = None, **checkpoint: Any
    ) -> Posterior:
        """The posterior at a checkpoint, chosen as for `experience`. A loaded run needs its `prior` again."""
        replication = int(self.data["replication"][0]) if replication is None else replication
        experience, seed = self.experience(replication=replication, **checkpoint), self.settings["seed"]
        if prior is not None:
            compiled = compile_prior(prior)
            compiled.accept(experience)
        elif self.study:
            compiled = self.study.prior
        else:
            raise ValueError("a file does not hold the prior's function: pass it, as in run.posterior(prior)")
        told = prior_as_told(compiled, experience.space, seed, replication, self.origin == 1)
        return Posterior(told, experience, seed)

    def to_datatree(self, prior: PriorFunction | None = None, **checkpoint: Any) -> xr.DataTree:
        """`posterior`, for ArviZ."""
        return self.posterior(prior, **checkpoint).to_datatree()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `cp.load` reads. It holds all that a report needs."""
        space = {"space": run_file.pack_space(self.space)} if self.space else {}
        run_file.write(
            path, self.data, self.settings, {"snapshots": self.snapshots} | self.inspection | space, self.origin
        )

    def __repr__(self) -> str:
        return f"{self._heading}\n{self.summary().to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        tables = (self.summary(), self.slopes().dropna(subset="slope"), self.differences())
        shown = (table.to_html(float_format="{:.4g}".format, border=0) for table in tables if len(table))
        return f"<p>{html.escape(self._heading)}</p>{''.join(shown)}"

    @property
    def _heading(self) -> str:
        heading = "Run({protocol}, {steps} steps, {replications} replications, route {route})".format(**self.settings)
        return heading + (f", without the {self.left_out} that failed" if self.left_out else "")

    def data_with_warning(self) -> xr.Dataset:
        """`data`, for a summary, which must not leave out failed replications in silence."""
        if self.left_out:
            warnings.warn(f"this leaves out {self.left_out} failed replications, which may bias it", stacklevel=1)
        return self.data

    @functools.cached_property
    def _parts(self) -> dict[str, Self]:
        return {}

    @property
    def traffic(self) -> xr.Dataset:
        """`rounds` and `messages`, with all the dimensions of `data`."""
        if "rounds" in self.data:
            return self.data[["rounds", "messages"]]
        rounds = xr.full_like(self.data["epochs"].isel(step=-1, drop=True), self.settings["steps"], int)
        return xr.Dataset({"rounds": rounds, "messages": rounds * Instant().messages_per_round(rounds["agents"])})

    def _by_rule(self, table: Callable[[xr.Dataset], pd.DataFrame]) -> pd.DataFrame:
        if "sharing" not in (data := self.data_with_warning()).dims:
            return table(data)
        tables = {rule: table(data.sel(sharing=rule, drop=True)) for rule in self.settings["sharing"]}
        return pd.concat(tables, names=["sharing"])

    def _as_asked[T: (xr.DataArray, xr.Dataset)](self, values: T) -> T:
        return values.squeeze(
            [d for d in ("strategy", "agents") if d in values.dims and d not in self.settings["swept"]]
        )


def load(path: str | os.PathLike[str]) -> Run:
    """Read a run that `Run.save` wrote."""
    data, settings, groups, origin = run_file.read(path)
    space = run_file.unpack_space(groups.pop("space")) if "space" in groups else None
    return Run(data, settings, space=space, stored=groups, origin=origin)
