"""Which sites of a prior are conjugate, and why the others are not.

A site is integrated out only if its values reach the MDP unchanged, one for each pair, and nothing else reads them.
"""

import math
from typing import Any, NamedTuple

import numpyro.distributions as dist

from .dependencies import Dependencies

_ROWS = ("transitions", None)

UNLEARNT = (
    "the rewards are an array, so they count as known, yet they depend on site {!r}, which nothing would teach. "
    "To learn them, give a distribution, such as rewards=dist.Normal(mean, noise)"
)


class SiteRoute(NamedTuple):
    site: str
    route: str  # "conjugate", "collapsed", "nuts", or "known" for what sets known rewards
    reason: str


class Routing(NamedTuple):
    roles: dict[str, str]  # the exact sites, by role: "rows", "mean", and "precision" or "variance"
    sites: list[SiteRoute]

    def taking(self, route: str) -> list[str]:
        return [site.site for site in self.sites if site.route == route]

    @property
    def route(self) -> str:
        if not self.taking("nuts"):
            return "conjugate"
        return "collapsed" if self.roles.get("rows") in self.taking("collapsed") else "nuts"


def route(graph: Dependencies, *, force_nuts: bool) -> Routing:
    roles = {} if force_nuts else _row_role(graph) | _reward_roles(graph)
    exact, known, sites = set(roles.values()), _known_sites(graph), []
    for name in graph.shapes:
        family = type(graph.distribution(name)).__name__
        if name in known:
            sites.append(SiteRoute(name, "known", "sets rewards that are an array, which the agents are told"))
            continue
        if name not in exact:
            sites.append(SiteRoute(name, "nuts", "NUTS was asked for" if force_nuts else _obstacle(graph, name)))
            continue
        part = {name} if name == roles.get("rows") else exact - {roles.get("rows", "")}
        if shared := sorted(set().union(*(graph.parents("site", each) for each in part)) - exact):
            reason = f"{family} given {', '.join(shared)}"
            sites.append(SiteRoute(name, "collapsed", reason))
        elif name != roles.get("rows") and (shared := sorted(graph.parents("rewards") - exact)):
            sites.append(SiteRoute(name, "collapsed", f"{family} given {', '.join(shared)}, which set the noise"))
        else:
            sites.append(SiteRoute(name, "conjugate", f"{family}, used as it is"))
    return Routing(roles, sites)


def _known_sites(graph: Dependencies) -> set[str]:
    """The sites behind an array of rewards, unless the transitions teach them."""
    if isinstance(graph.example.mdp.payoffs, dist.Distribution):
        return set()
    behind, taught = graph.ancestors("rewards"), graph.ancestors("transitions")
    if behind & taught and (unlearnt := sorted(behind - taught)):
        raise ValueError(UNLEARNT.format(unlearnt[0]))
    return behind - taught


def _bare_site(graph: Dependencies, consumer: tuple[str, Any], family: type, size: int) -> str | None:
    """The site of this family whose values are the consumer's, and are read by nothing else."""
    for name in graph.parents(*consumer):
        term = graph.term(consumer, name)
        alone = graph.readers(name) == {consumer} and math.prod(graph.shapes[name]) == size
        if term and term.bare and alone and type(graph.distribution(name)) is family:
            return name
    return None


def _row_role(graph: Dependencies) -> dict[str, str]:
    shape = graph.example.mdp.support.shape
    name = _bare_site(graph, _ROWS, dist.Dirichlet, math.prod(shape))
    return {"rows": name} if name and graph.shapes[name][-1] == shape[-1] else {}


def _reward_roles(graph: Dependencies) -> dict[str, str]:
    mdp = graph.example.mdp
    pairs = math.prod(mdp.space.shape)
    if type(mdp.payoffs) is dist.BernoulliProbs:
        name = _bare_site(graph, ("rewards", "probs"), dist.Beta, pairs)
        return {"mean": name} if name else {}
    if type(mdp.payoffs) is not dist.Normal or not (mean := _bare_site(graph, ("rewards", "loc"), dist.Normal, pairs)):
        return {}
    noise, spread = ("rewards", "scale"), ("site", mean)
    for name in graph.parents(*noise):
        role, power = {dist.Gamma: ("precision", -0.5), dist.InverseGamma: ("variance", 0.5)}.get(
            type(graph.distribution(name)), (None, None)
        )
        terms = graph.term(noise, name), graph.term(spread, name, "scale")
        alone = graph.readers(name) == {noise, spread} and not graph.reads(spread, name, "loc")
        if role and alone and math.prod(graph.shapes[name]) == pairs and all(t and t.power == power for t in terms):
            return {"mean": mean, role: name}
    return {"mean": mean}


def _obstacle(graph: Dependencies, name: str) -> str:
    readers = graph.readers(name)
    if factors := sorted(label for kind, label in readers if kind == "factor"):
        return f"under the factor {', '.join(factors)}"
    if children := sorted(label for kind, label in readers if kind == "site"):
        return f"a parameter of {', '.join(children)}"
    parts = sorted({kind for kind, _ in readers})
    if len(parts) != 1:
        return "shared by the transitions and the rewards" if parts else "the MDP does not depend on it"
    return f"no exact form on its way to the {parts[0]}"
