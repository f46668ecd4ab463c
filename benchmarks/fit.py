"""`cp.fit` and a batch of draws on the conjugate route, beside NumPy's gamma draws of the rows alone."""

import numpy as np
from timing import cold_and_warm, row, seconds, table

import cpsrl_ppl as cp


def compare(S, A, concentration, draws):
    rng = np.random.default_rng(0)
    counts, prior = rng.poisson(concentration / 2, (S, A, S)), cp.priors.dirichlet(S, A, concentration)

    def numpy():
        gammas = rng.standard_gamma(counts + concentration, (draws, S, A, S))
        gammas /= gammas.sum(-1, keepdims=True)

    cold, warm = cold_and_warm(lambda: cp.fit(prior, cp.Experience.from_counts(counts)).sample(draws))
    theirs = seconds(numpy, 2)
    row(f"{S}, {A}", concentration, draws, cold, 1e3 * warm, 1e3 * theirs, theirs / warm)


if __name__ == "__main__":
    table("S, A", "concentration", "draws", "first call, s", "ms", "NumPy", "ratio")
    for case in [(5, 5, 1.0, 2000), (20, 5, 1.0, 2000), (100, 10, 1.0, 200), (100, 10, 0.01, 200), (701, 3, 1.0, 20)]:
        compare(*case)
