"""What each sharing rule costs in regret, and saves in messages: 16 agents, 5 states, 5 actions and H = 10."""

import networkx as nx
from timing import row, table

import cpsrl_ppl as cp

Delay, Network, Rounds = cp.sharing.Delay, cp.sharing.Network, cp.sharing.Rounds
RULES = {
    "at once": None,
    "`Rounds(growth=2)`": Rounds(growth=2),
    "`Rounds(growth=16)`": Rounds(growth=16),
    "`Rounds(50)`": Rounds(50),
    "`Delay(30)`": Delay(30),
    "`Network(ring, 10)`": Network(nx.cycle_graph(16), 10),
    "no edges": Network(nx.empty_graph(16)),
}


def main():
    for episodes, replications in ((30, 500), (1000, 32)):
        settings = {"agents": 16, "episodes": episodes, "replications": replications, "checkpoints": []}
        run = cp.simulate(cp.priors.dirichlet(5, 5), cp.Episodic(10), sharing=list(RULES.values()), **settings)
        table(f"{episodes:,} episodes", "regret per agent", "÷ at once", "rounds", "messages")
        for name, each in zip(RULES, cp.diagnostics.communication(run).itertuples(), strict=True):
            row(
                name,
                f"{each.regret:.1f} ± {each.se:.1f}",
                f"{each.ratio:.2f}",
                f"{each.rounds:,.0f}",
                f"{each.messages:,.0f}",
            )


if __name__ == "__main__":
    main()
