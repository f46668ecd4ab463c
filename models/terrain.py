"""A logistic-normal prior that is smooth over a graph: 100 parameters.

Robots cross a 5 x 5 field to a charger in the far corner. A move succeeds or leaves the robot where it is, and its
log odds in each direction are a Gaussian field whose covariance is the heat kernel of the grid.

    cpsrl run models/terrain.py
"""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.linalg

import cpsrl_ppl as cp

GRID = nx.grid_2d_graph(5, 5)
STEPS = {"north": (-1, 0), "south": (1, 0), "west": (0, -1), "east": (0, 1)}
CELLS = np.arange(len(GRID))

moves = nx.MultiDiGraph()
moves.add_edges_from((cell, cell) for cell in GRID)
for row, column in GRID:
    for name, (down, right) in STEPS.items():
        if (row + down, column + right) in GRID:
            moves.add_edge((row, column), (row + down, column + right), action=name)
SUPPORT = cp.Support.from_graph(moves, list(STEPS))
MOVED = SUPPORT.mask & (SUPPORT.successors != CELLS[:, None, None])
WALL = ~MOVED.any(-1)

HEAT = scipy.linalg.expm(-0.5 * nx.laplacian_matrix(GRID).toarray())
SMOOTH = HEAT / np.linalg.norm(HEAT, axis=1, keepdims=True)  # a root of the kernel, with unit variance


def prior():
    roughness = numpyro.sample("roughness", dist.Normal(0.0, 1.0).expand([len(GRID), len(STEPS)]))
    success = numpyro.deterministic("success", jax.nn.sigmoid(0.5 + 1.5 * SMOOTH @ roughness) * ~WALL)[..., None]
    return cp.MDP(
        transitions=jnp.where(MOVED, success, 1 - success) * SUPPORT.mask,
        rewards=np.outer(CELLS[-1] == CELLS, np.ones(len(STEPS))),
        initial=CELLS == 0,
        support=SUPPORT,
        state_names=[f"{row},{column}" for row, column in GRID],
        action_names=STEPS,
    )
