"""What runs and posteriors have in common."""

import xarray as xr

from ..results.posterior import Posterior
from ..results.run import NO_CHECKPOINTS, Run
from ..spec.mdp_spec import MDPSpec

type Result = Run | Posterior


def checked[T](result: T, *kinds: type) -> T:
    kinds = kinds or (Run, Posterior)
    if not isinstance(result, kinds):
        wanted = " or ".join(f"{'an' if kind.__name__[0] in 'AEIOU' else 'a'} {kind.__name__}" for kind in kinds)
        raise TypeError(f"this takes {wanted}, not {type(result).__name__}")
    if isinstance(result, Run):
        result.data_with_warning()
    return result


def first_rule(run: Run) -> Run:
    """What diagnostics describe: of a run over several sharing rules, the part under the first."""
    return checked(run, Run).under()


def measured(result: Result, name: str) -> xr.Dataset:
    """One part of the result's inspection."""
    if not checked(result).inspection:
        raise ValueError(NO_CHECKPOINTS)
    return result.inspection[name]


def space_of(result: Result) -> MDPSpec:
    space = result.space if isinstance(result, Run) else result.prior.space
    assert space is not None
    return space
