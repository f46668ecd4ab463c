"""How final regret changes with team size."""

import numpy as np
import pandas as pd
import xarray as xr


def standard_error(values: xr.DataArray) -> xr.DataArray:
    """The standard error of the mean over replications; NaN if there is only one."""
    count = values.sizes["replication"]
    return values.std("replication") / (np.sqrt(count - 1) or np.nan)


def regret_table(data: xr.Dataset) -> pd.DataFrame:
    final = data.isel(step=-1, drop=True)
    columns = {
        "regret": final["regret"].mean("replication"),
        "se": standard_error(final["regret"]),
        "epochs": final["epochs"].mean("replication"),
    } | {name: final[name].mean("replication") for name in ("rounds", "messages") if name in final}
    return xr.Dataset(columns).to_dataframe(["strategy", "agents"])


def difference_table(data: xr.Dataset) -> pd.DataFrame:
    """Each strategy's final regret less the first's. Pairing them by true MDP removes much of the noise."""
    final = data["regret"].isel(step=-1, drop=True)
    gaps = final.isel(strategy=slice(1, None)) - final.isel(strategy=0, drop=True)
    columns = {"difference": gaps.mean("replication"), "se": standard_error(gaps)}
    return xr.Dataset(columns).to_dataframe(["strategy", "agents"])


def slope_table(data: xr.Dataset, episodic: bool) -> pd.DataFrame:
    regret, sizes = data["regret"].transpose("strategy", "agents", "replication", "step"), data["agents"].values
    spans = {"whole run": regret.values[..., -1]}
    if episodic and regret.sizes["step"] > 1:
        spans["after the first episode"] = regret.values[..., -1] - regret.values[..., 0]
    rows = {
        (name, span): fitted_exponent(sizes, values[i])
        for i, name in enumerate(data["strategy"].values)
        for span, values in spans.items()
    }
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["strategy", "span"]), ["slope", "se"])


def fitted_exponent(x: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The slope of log mean against log x, for `values[x, replication]`, and its standard error.

    Replications share their true MDP along x, so the error linearises the fit for each replication as a whole.
    """
    means, count = values.mean(1), values.shape[1]
    if len(x) < 2 or not (means > 0).all():
        return np.nan, np.nan
    centred = np.log(x) - np.log(x).mean()
    weights = centred / (centred**2).sum()
    influence = (weights / means) @ values
    return float(weights @ np.log(means)), float(influence.std() / np.sqrt(count - 1)) if count > 1 else np.nan
