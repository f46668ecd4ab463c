"""Which of several priors predicts an experience best."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.datatree import by_observation, untied
from ..analysis.observations import Observed, replay
from ..beliefs.dirichlet.belief import DirichletTransitions
from ..ppl.tracing import PriorFunction
from ..results.posterior import Posterior, fit
from ..runtime.arrays import with_float64
from ..runtime.streams import Stream
from ..spec.experience import Experience

_OBSERVATIONS = 2000


def compare(priors: Mapping[str, PriorFunction], experience: Experience, seed: int = 0) -> pd.DataFrame:
    """Rank priors by how well they predict a step that is left out, as `arviz.compare` does, with their evidence.

    Rewards count if the experience kept them one by one, unless every prior has a known array of them. A prior that
    rules out a reward which was paid comes last, with an `elpd` of minus infinity.
    """
    import arviz

    if not isinstance(priors, Mapping) or len(priors) < 2:
        raise ValueError("compare takes a dictionary of at least two priors, by name")
    fitted = {name: fit(prior, experience, seed) for name, prior in priors.items()}
    with_rewards = any(each.prior.traced.domain is not None for each in fitted.values())
    scores = {name: _scores(posterior, with_rewards, seed) for name, posterior in fitted.items()}
    scores = dict(zip(scores, xr.align(*scores.values()), strict=True))  # only the steps that every prior learns from
    if not next(iter(scores.values())).sizes["observation"]:
        raise ValueError("the experience is empty, so there is nothing to predict")

    possible = {name: score for name, score in scores.items() if np.isfinite(score["y"]).all()}
    if not possible:
        raise ValueError("each of these priors rules out some reward of the experience")
    atoms = {name: _rewards_with_mass(fitted[name], score) for name, score in possible.items()}
    if outdone := [name for name in possible if atoms[name] < max(atoms.values())]:
        warnings.warn(
            f"{outdone} have only a density at rewards to which another prior gives a probability, so they come last. "
            "To weigh them against each other, compare them alone",
            stacklevel=2,
        )
        possible = {name: score for name, score in possible.items() if name not in outdone}
    trees = {
        name: xr.DataTree.from_dict({"posterior": score[["y"]].isel(observation=0), "log_likelihood": score[["y"]]})
        for name, score in possible.items()
    }
    lone = {object(): next(iter(trees.values()))} if len(trees) == 1 else {}  # ArviZ needs two
    table = arviz.compare({name: arviz.loo(tree, pointwise=True, reff=1.0) for name, tree in (trees | lone).items()})
    table = table.reindex([*(name for name in table.index if name in trees), *(n for n in scores if n not in trees)])
    table["rank"] = range(len(table))
    table["p"] += pd.Series({name: float(score["unscored_p"].sum()) for name, score in possible.items()})
    table["weight"] = table["weight"].fillna(0) / table["weight"].sum()
    table["elpd"] = table["elpd"].fillna(-np.inf)
    for name, posterior in fitted.items():
        try:
            evidence = (posterior.log_evidence, posterior.log_evidence_error) if name in possible else (-np.inf, 0)
        except ValueError:  # it needs single rewards, which were not kept
            evidence = np.nan, np.nan
        if with_rewards and posterior.prior.traced.domain is None and not experience.raw_rewards:
            evidence = np.nan, np.nan  # it leaves out the rewards, which the others' include
        table.loc[name, ["log_evidence", "log_evidence_error"]] = evidence
    return table


def _rewards_with_mass(posterior: Posterior, score: xr.Dataset) -> int:
    """To how many of the scored rewards the prior gives a probability, and not a density."""
    paid, prior = score["reward"].dropna("observation").values, posterior.prior
    if prior.traced.domain and prior.traced.domain.whole:  # Bernoulli scores a fraction, but could not produce it
        return len(paid) * bool((paid % 1 == 0).all())
    return {"none": 0, "zero": int((paid == 0).sum()), "all": len(paid)}[prior.traced.atoms]


@with_float64
def _scores(posterior: Posterior, with_rewards: bool, seed: int) -> xr.Dataset:
    """Each observation's log likelihood `y` in each draw, or its exact leave-one-out score where there is one.

    ArviZ sees no parameters behind an exact score, so `unscored_p` holds their effective number.
    """
    prior, counts = posterior.prior, posterior.experience.transition_counts
    observed = Observed.of(posterior.given, prior.space, _OBSERVATIONS, with_rewards)
    table = replay(posterior.draw(posterior.usual_draws, seed).mdps, observed, Stream.REPLAYS.generator(seed))[0]
    moves, unscored = observed.moves, np.zeros(table.shape[1])
    if isinstance(belief := prior.model.transitions, DirichletTransitions):
        before = np.broadcast_to(belief.concentration, counts.shape)[moves.states, moves.actions]
        seen = counts[moves.states, moves.actions]
        rows, steps = before + seen, np.arange(len(moves.states))
        table[:, steps] = np.log((before + (seen - 1))[steps, moves.slots] / (before.sum(-1) + (seen.sum(-1) - 1)))
        unscored[steps] = np.log(rows[steps, moves.slots] / rows.sum(-1)) - table[0, steps]
    rewards = np.concatenate([np.full(len(moves.states), np.nan), observed.paid.rewards])
    scores = by_observation(untied(table)).assign(unscored_p=("observation", unscored), reward=("observation", rewards))
    return scores.assign_coords(observation=observed.numbers)
