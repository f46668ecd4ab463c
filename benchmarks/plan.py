"""`cp.plan` on a batch beside QuantEcon and pymdptoolbox, in ms for each MDP."""

import functools

import mdptoolbox.mdp
import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from timing import cold_and_warm, row, seconds, table

import cpsrl_ppl as cp


def toolbox(rows, rewards):
    """Built beforehand, like the other MDPs, and run to about our accuracy."""
    solver = mdptoolbox.mdp.RelativeValueIteration(np.ascontiguousarray(rows.swapaxes(0, 1)), rewards, 1e-12)

    def run():
        solver.V, solver.gain, solver.iter = np.zeros(len(rows)), 0, 0
        solver.run()

    return run


def main():
    rng = np.random.default_rng(0)
    table("S, A", "batch", "criterion", "first call, s", "ours", "peer", "its time", "ratio")
    for S, A, count in [(20, 5, 1000), (100, 10, 100), (1000, 10, 8)]:
        rows, rewards = rng.dirichlet(np.ones(S), (count, S, A)), rng.random((count, S, A))
        rows = rng.multinomial(2**30, rows) / 2**30  # pymdptoolbox refuses sums that are off by rounding
        batch = cp.MDP(rows, rewards)
        problems = [DiscreteDP(r, p, 0.95) for p, r in zip(rows, rewards, strict=True)]
        rivals = [
            ({"horizon": 20}, "QuantEcon", [functools.partial(backward_induction, each, 20) for each in problems]),
            ({"discount": 0.95}, "QuantEcon", [each.solve for each in problems]),
            ({}, "pymdptoolbox", [toolbox(p, r) for p, r in zip(rows, rewards, strict=True)]),
        ]
        for criterion, name, calls in rivals:
            cold, ours = cold_and_warm(functools.partial(cp.plan, batch, **criterion), 3)
            theirs = seconds(lambda calls=calls: [call() for call in calls], 3)
            label = ", ".join(f"{key} {value}" for key, value in criterion.items()) or "average"
            row(f"{S}, {A}", count, label, cold, 1e3 * ours / count, name, 1e3 * theirs / count, theirs / ours)
    one_pass = seconds(lambda: [each.reshape(-1, S) @ np.ones(S) for each in rows for _ in range(20)], 3) / (20 * count)
    print(f"\nReading the largest MDP's {rows[0].nbytes / 1e6:.0f} MB once, by BLAS, takes {1e3 * one_pass:.2f} ms.")


if __name__ == "__main__":
    main()
