"""`--paths`: each favourable path, who can reach it, and its probability as a product."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sympy import Rational, S

from fairverify._engines.paths import ListedPath
from fairverify._ir.bound import Bound, fraction_text
from fairverify._ir.describe import group_name
from fairverify._metrics.results import PopulationResult
from fairverify._report.document import Shown, Text
from fairverify._report.text import counted, decimal


def paths_dict(
    paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]
) -> list[dict[str, Any]]:
    groups = next(iter(populations.values())).groups

    def entry(factors: list[Rational] | None) -> dict[str, Any] | None:
        if factors is None:
            return None
        return {
            "factors": [*map(fraction_text, factors)],
            "product": fraction_text(_product(factors)),
        }

    return [
        {
            "leaf": path.leaf,
            "conditions": list(path.conditions),
            "groups": [
                {
                    "group": dict(group.group),
                    "reachable": path.reachable[index],
                    "probability": {
                        name: {rate: entry(each) for rate, each in factors[index].items()}
                        for name, factors in path.factors.items()
                    },
                }
                for index, group in enumerate(groups)
            ],
        }
        for path in paths
    ]


def listed_paths(paths: Sequence[ListedPath], populations: Mapping[str, PopulationResult]) -> Text:
    groups = next(iter(populations.values())).groups
    width = max(map(len, populations))
    lines = []
    for path in paths:
        lines.append(f"Leaf {path.leaf}: {' and '.join(path.conditions) or 'everyone'}")
        for index, group in enumerate(groups):
            by_population = {name: each[index]["positive"] for name, each in path.factors.items()}
            products = {name: each for name, each in by_population.items() if each is not None}
            if not path.reachable[index]:
                lines.append(f"  {group_name(group.group)}: impossible")
                # Fresh coins can still put probability there.
                products = {name: each for name, each in products.items() if _product(each)}
            elif products:
                lines.append(f"  {group_name(group.group)}")
            lines += [f"    {name:<{width}}  {_sum_shown(products[name])}" for name in products]
    title = f"{counted(len(paths), 'favourable path')}, for the positive rate"
    return Text(lines or ["None."], title=title, shown=Shown.TERMINAL)


def _product(factors: Sequence[Rational]) -> Rational:
    return math.prod(factors, start=S.One)


def _sum_shown(factors: Sequence[Rational]) -> str:
    product = _product(factors)
    working = f"{' x '.join(map(fraction_text, factors))} = " if len(factors) > 1 else ""
    return f"{working}{fraction_text(product)} ({decimal(Bound.exactly(product))})"
