"""Both protocols in vectorised NumPy: all agents draw, plan and step at once. `simulate` is timed against it."""

import numpy as np


class Team:
    """Pooled experience in a true MDP `(rows, means, start)`, under a Dirichlet prior."""

    def __init__(self, rng, mdp, concentration):
        self.rng, (self.rows, self.means, self.start) = rng, mdp
        self.S, self.A = self.means.shape
        self.cumulative = self.rows.reshape(-1, self.S).cumsum(-1)[:, :-1]
        self.shapes = np.full((self.S * self.A, self.S), concentration)
        self.visits, self.paid = np.zeros((2, self.S * self.A))

    def draw_rows(self, agents):
        gammas = self.rng.standard_gamma(self.shapes, (agents, *self.shapes.shape))
        gammas /= gammas.sum(-1, keepdims=True)
        return gammas

    def step(self, states, actions):
        pairs = states * self.A + actions
        after = (self.rng.random((len(pairs), 1)) > self.cumulative[pairs]).sum(-1)
        np.add.at(self.shapes, (pairs, after), 1)
        np.add.at(self.visits, pairs, 1)
        return pairs, after


def random_mdp(rng, states, actions, concentration=1.0):
    rows = rng.dirichlet(np.full(states, concentration), (states, actions))
    return rows, rng.standard_normal((states, actions)), np.full(states, 1 / states)


def solve_horizon(rows, means, horizon):
    """Policies `[H, n, S]` and values `[n, S]`, for rows `[n, S * A, S]` and means `[n, S * A]`."""
    n, _, S = rows.shape
    values, rules = np.zeros((n, S)), []
    for _ in range(horizon):
        q = (means + (rows @ values[..., None])[..., 0]).reshape(n, S, -1)
        rules.append(q.argmax(-1))
        values = q.max(-1)
    return rules[::-1], values


def solve_gain(rows, means):
    """Policy iteration for unichain MDPs: policies, and gains stored in place of the bias of state 0."""
    n, _, S = rows.shape
    each, first = np.arange(n)[:, None], np.arange(S) * (len(means) // S)
    pairs = np.tile(first + means.reshape(S, -1).argmax(-1), (n, 1))
    while True:
        system = np.eye(S) - rows[each, pairs]
        system[..., 0] = 1
        solution = np.linalg.solve(system, means[pairs][..., None])
        q = means + (rows[..., 1:] @ solution[:, 1:])[..., 0]
        greedy = first + q.reshape(n, S, -1).argmax(-1)
        gains = q[each, greedy] - q[each, pairs] > 1e-10
        if not gains.any():
            return pairs - first, solution[..., 0]
        pairs = np.where(gains, greedy, pairs)


def episodic(rng, mdp, agents, horizon, episodes, concentration=1.0):
    """Exact regret per agent, with N(0, 1) beliefs on the mean rewards and unit noise."""
    team, everyone, regret = Team(rng, mdp, concentration), np.arange(agents), 0.0
    rows, means, first = team.rows.reshape(-1, team.S), team.means.ravel(), np.arange(team.S) * team.A
    best = solve_horizon(rows[None], means, horizon)[1][0] @ team.start
    for _ in range(episodes):
        guesses = rng.normal(team.paid / (1 + team.visits), (1 + team.visits) ** -0.5, (agents, len(means)))
        rules, _ = solve_horizon(team.draw_rows(agents), guesses, horizon)
        values = np.zeros((agents, team.S))
        for rule in reversed(rules):
            values = (means + values @ rows.T)[everyone[:, None], first + rule]
        regret += best - values.mean(0) @ team.start
        states = rng.choice(team.S, agents, p=team.start)
        for rule in rules:
            pairs, states = team.step(states, rule[everyone, states])
            np.add.at(team.paid, pairs, means[pairs] + rng.standard_normal(agents))
    return regret


def continuing(rng, mdp, agents, steps, concentration=1.0):
    """Summed gaps per agent, with known rewards and doubling epochs."""
    team, everyone = Team(rng, mdp, concentration), np.arange(agents)
    rows, means = team.rows.reshape(-1, team.S), team.means.ravel()
    gain, *rest = solve_gain(rows[None], means)[1][0]
    bias = np.array([0, *rest])
    first = states = rng.choice(team.S, agents, p=team.start)
    due = True
    for _ in range(steps):
        if due:
            policies, limits = solve_gain(team.draw_rows(agents), means)[0], np.maximum(2 * team.visits, 1)
        pairs, states = team.step(states, policies[everyone, states])
        due = (team.visits[pairs] >= limits[pairs]).any()
    gaps = gain + np.repeat(bias, team.A) - means - rows @ bias
    return team.visits @ gaps / agents + (bias[states] - bias[first]).mean()
