"""Which sites of a prior are conjugate, and why the others are not.

A site is integrated out only if its values reach the MDP unchanged, and nothing else reads them. Several pairs may
take the same entry of it, by a broadcast or a fixed index: they are then *tied*.
"""

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from ..beliefs import FAMILIES, family_of
from ..ppl.dependencies import ROWS, Dependencies

# The exact forms that routing may use. Files record them, so that saved work carries on by the same routes.
DIRICHLET, DENSE_DIRICHLET, TIED = "dirichlet", "dense dirichlet beside a support", "tied"
ALL_FORMS = (DIRICHLET, DENSE_DIRICHLET, TIED, *(family.name for family in FAMILIES if family.conjugate))

MOST_VALUES = 4096  # joint values to enumerate, if every other site is exact
MOST_STRATA = 32  # the same if not, when each needs chains of its own

UNLEARNT = (
    "the rewards are an array, so they count as known, yet they depend on site {!r}, which nothing would teach. "
    "To learn them, give a distribution, such as rewards=dist.Normal(mean, noise)"
)


class SiteRoute(NamedTuple):
    site: str
    route: str  # "conjugate", "collapsed", "enumerated", "gibbs", "nuts", or "known" for what sets known rewards
    reason: str


class Routing(NamedTuple):
    rows_site: str | None  # the exact site behind the transitions
    reward_sites: dict[str, str]  # the exact sites behind the rewards, by their role in its family
    sites: list[SiteRoute]

    def taking(self, route: str) -> list[str]:
        return [site.site for site in self.sites if site.route == route]

    @property
    def sampled(self) -> list[str]:
        """The sites that a sampler learns."""
        return [site.site for site in self.sites if site.route in ("enumerated", "gibbs", "nuts")]

    @property
    def exact(self) -> set[str]:
        return {name for name in (self.rows_site, *self.reward_sites.values()) if name is not None}

    @property
    def route(self) -> str:
        if not self.taking("nuts"):
            return next((route for route in ("gibbs", "enumerated") if self.taking(route)), "conjugate")
        return "collapsed" if self.rows_site in self.taking("collapsed") else "nuts"


def forms_for(inference: str) -> tuple[str, ...]:
    """The exact forms that a user's `inference=` allows."""
    if inference not in ("auto", "nuts"):
        raise ValueError(f"inference must be 'auto' or 'nuts', not {inference!r}")
    return ALL_FORMS if inference == "auto" else ()


def route(graph: Dependencies, forms: Collection[str] = ALL_FORMS) -> Routing:
    family = family_of(graph.reward_family)
    routing = Routing(_rows_site(graph, forms), family.exact_sites(graph) if family.name in forms else {}, [])
    known, enumerated = _known_sites(graph), enumerated_sites(graph, routing.exact)
    for name in graph.shapes:
        if name in known:
            found = "known", "sets rewards that are an array, which the agents are told"
        elif name in routing.exact:
            found = _exact_route(graph, routing, name)
        elif name in enumerated:
            found = "enumerated", "discrete, and each of its values keeps its own weight"
        elif graph.prior.sites[name].values:
            found = "gibbs", "discrete, with too many joint values to enumerate"
        else:
            found = "nuts", _obstacle(graph, name) if forms else "NUTS was asked for"
        routing.sites.append(SiteRoute(name, *found))
    return routing


def enumerated_sites(graph: Dependencies, exact: set[str]) -> list[str]:
    """The discrete sites whose joint values are few enough to follow one by one, the smallest first."""
    others = {name: site for name, site in graph.prior.sites.items() if name not in exact}
    sizes = {
        name: math.prod(site.shape) * math.log(site.values[1] - site.values[0] + 1)
        for name, site in others.items()
        if site.values
    }
    if len(sizes) == len(others) and sum(sizes.values()) < math.log(MOST_VALUES + 0.5):
        return list(sizes)
    smallest = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[name] for name in smallest)
    return [name for name, total in zip(smallest, totals, strict=True) if total < math.log(MOST_STRATA + 0.5)]


def _exact_route(graph: Dependencies, routing: Routing, name: str) -> tuple[str, str]:
    """An exact site is collapsed if its belief depends on sites that are not exact."""
    family, is_rows = getattr(graph.family(name), "__name__", ""), name == routing.rows_site
    together = [name] if is_rows else routing.reward_sites.values()
    if given := sorted(set().union(*(graph.parents("site", each) for each in together)) - routing.exact):
        return "collapsed", f"{family} given {', '.join(given)}"
    if not is_rows and (given := sorted(graph.parents("rewards") - routing.exact)):
        return "collapsed", f"{family} given {', '.join(given)}, which set the noise"
    is_tied = math.prod(graph.shapes[name]) < math.prod(graph.prior.rows_shape if is_rows else graph.prior.spec.shape)
    return "conjugate", f"{family}, {'pooled over the pairs that share it' if is_tied else 'used as it is'}"


def _known_sites(graph: Dependencies) -> set[str]:
    """The sites behind an array of rewards, unless the transitions teach them."""
    if graph.prior.domain is not None:
        return set()
    behind, taught = graph.ancestors("rewards"), graph.ancestors("transitions")
    if behind & taught and (unlearnt := sorted(behind - taught)):
        raise ValueError(UNLEARNT.format(unlearnt[0]))
    return behind - taught


def _rows_site(graph: Dependencies, forms: Collection[str]) -> str | None:
    shape, name = graph.prior.rows_shape, graph.bare_site(ROWS, dist.Dirichlet)
    form, K = DENSE_DIRICHLET if graph.prior.has_dense_rows else DIRICHLET, shape[-1]
    if not (name and form in forms and graph.shapes[name][-1] == K):
        return None
    if not graph.is_tied(ROWS, name):
        return name
    entries = np.sort(np.asarray(graph.entries(ROWS, name)))
    takes_whole_rows = (entries == entries[..., :1] // K * K + np.arange(K)).all()
    return name if takes_whole_rows else None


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
