"""The table's rows, counted again slice by slice, and a slice's rate under each population."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
from gmpy2 import mpz

from fairverify._evidence.certificate.checker import model as decisions
from fairverify._evidence.certificate.checker.claims import Ends, Span, read_ends, require
from fairverify._evidence.certificate.checker.judgement import Entry, Slice, population_entry
from fairverify._evidence.certificate.checker.model import Box, Draw, Parts, as_bytes, flags
from fairverify._ir.arrays import BigInts, Bools, Floats, Ints
from fairverify._ir.model import LEAF, Model, Sum
from fairverify._ir.problem import UNKNOWN, Attribute, Problem

_SMALL_GROUP = 30
# How many slices' networks are kept for their next draws.
_MOST_NETWORKS = 256
_MOST_STEPS, _MASS_BITS = 2**23, 31


@dataclass(kw_only=True)
class Rows(Slice):
    codes: tuple[int, ...]
    rows: Ints


class Table:
    def __init__(self, certificate: Any, problem: Problem) -> None:
        self.problem = problem
        self.model = problem.model
        self._report = certificate["report"]
        self._evidence = certificate["populations"]
        self.slices = self._sliced(problem.attributes)
        # For each variable, the weight by slice and cell.
        self.unpooled = [
            np.array([self._weigh(s.rows, cells[s.rows], variable.size) for s in self.slices])
            for cells, variable in zip(problem.cells, self.model.variables, strict=True)
        ]
        self._counts = self.unpooled
        if self._report["pooled"]:
            self._counts = [*map(self._pooled, range(len(self.unpooled)))]

    def facts(self, policy: Entry) -> Entry:
        """Give what else the report must say."""
        problem = self.problem
        labels = self.problem.labels
        alone = {}
        grouped = sum(len(part.rows) for part in self.slices if part.rate == "positive")
        for attribute in problem.attributes if problem.attributes[1:] else ():
            slices = self._sliced([attribute])
            rates = [*map(self._observed, slices)]
            alone[attribute.name] = population_entry(slices, rates, policy, {})
        return {
            "table": {
                "rows": problem.size,
                "unknown_group_rows": problem.size - problem.excluded - grouped,
                "unlabelled_rows": 0 if labels is None else labels.tolist().count(UNKNOWN),
            },
            "excluded_rows": problem.excluded,
            **({"attributes": alone} if alone else {}),
        }

    def rates(self, population: str, partitions: Sequence[Parts]) -> list[Span]:
        """Give each slice's proved bounds."""
        if population == "observed":
            return [*map(self._observed, self.slices)]
        evidence = self._evidence[population]
        defined = np.all([counts.any(axis=1) for counts in self._counts], axis=0).tolist()
        if population == "independent" and "grids" not in evidence and any(defined):
            return _independent(self._counts, partitions[evidence["partition"]])

        def rate(index: int) -> Span:
            counts = [by_slice[index] for by_slice in self._counts]
            if population == "per-split":
                return _per_split(counts, self.model)
            if population == "independent":
                return self._convolved(self.slices[index], counts, evidence["grids"][index])
            require(population == "network", f"{population!r} is not a population")
            network = self._network(population, index)
            weights = _by_mark(partitions[evidence["partition"]], network.weight)
            return _span(network.total, *weights)

        return [rate(index) if is_defined else None for index, is_defined in enumerate(defined)]

    def drawing(self, population: str) -> Draw:
        require(population in ("independent", "network"), "nothing there is drawn")
        network = lru_cache(_MOST_NETWORKS)(partial(self._network, population))
        return lambda index, count, rng: network(index).draw(count, rng)

    def _sliced(self, attributes: Sequence[Attribute]) -> list[Rows]:
        """Sort the rows group by group, and within a group rate by rate."""
        sizes = [len(attribute.values) for attribute in attributes]
        labels = self.problem.labels
        known = np.flatnonzero(np.all([each.codes != UNKNOWN for each in attributes], axis=0))
        group_of = np.ravel_multi_index([each.codes[known] for each in attributes], sizes)
        ends = np.bincount(group_of, minlength=math.prod(sizes)).cumsum()
        by_group = np.split(known[group_of.argsort(kind="stable")], ends[:-1])
        slices = []
        for place, codes in enumerate(itertools.product(*map(range, sizes))):
            group = {a.name: a.values[code] for a, code in zip(attributes, codes, strict=True)}
            members = by_group[place]
            by_rate = {"positive": members}
            if labels is not None:
                by_rate["true_positive"] = members[labels[members] == 1]
                by_rate["false_positive"] = members[labels[members] == 0]
            for rate, rows in by_rate.items():
                weight = self._weight(rows)
                size = weight if self.problem.is_counted else len(rows)
                counts = size, size < _SMALL_GROUP, weight
                slices.append(Rows(place, group, rate, *counts, codes=codes, rows=rows))
        return slices

    def _weight(self, rows: Ints) -> int:
        weights = self.problem.weights
        return len(rows) if weights is None else sum(weights[rows].tolist())

    def _weigh(self, rows: Ints, keys: Ints, size: int) -> BigInts:
        """Add up the weight of the rows that have each key."""
        if self.problem.weights is None:
            return np.bincount(keys, minlength=size).astype(object)
        weights = np.zeros(size, object)
        np.add.at(weights, keys, self.problem.weights[rows].astype(object))
        return weights

    def _pooled(self, variable: int) -> BigInts:
        """Add up a variable's counts over the groups that agree on the attributes it encodes."""
        attributes = self.problem.attributes
        pooled = np.zeros_like(self.unpooled[variable])
        read = [place for place, each in enumerate(attributes) if variable in each.boxes[0]]
        alike = defaultdict(list)
        for index, part in enumerate(self.slices):
            alike[part.rate, tuple(part.codes[place] for place in read)].append(index)
        for (_, codes), indices in alike.items():
            allowed = -1
            for place, code in zip(read, codes, strict=True):
                allowed &= attributes[place].boxes[code][variable]
            if allowed > 0 and allowed.bit_count() == 1:
                pooled[indices, allowed.bit_length() - 1] = 1
            else:
                pooled[indices] = self.unpooled[variable][indices].sum(axis=0)
        return pooled

    @cached_property
    def _favoured(self) -> Bools:
        return decisions.favoured(self.model, self.problem.cells)

    def _observed(self, part: Rows) -> Span:
        favoured = self._weight(part.rows[self._favoured[part.rows]])
        return (Fraction(favoured, part.weight),) * 2 if part.weight else None

    @cached_property
    def _sums(self) -> "Sums":
        return Sums(self.model)

    def _convolved(self, part: Slice, counts: Sequence[BigInts], steps: int) -> Span:
        """Give the claimed bounds, once they are seen to hold those of a convolution."""
        group = self._report["populations"]["independent"]["groups"][part.place]
        lower, upper = read_ends(group["rates"][part.rate])
        low, high = self._sums.rate(counts, steps)
        require(0 <= lower <= low and high <= upper <= 1, "a convolution gives other bounds")
        return lower, upper

    def _network(self, population: str, index: int) -> "Network":
        """Count a slice's network afresh, in the shape claimed. `independent` has no links."""
        tables = [counts[index][None] for counts in self._counts]
        cells = self.problem.cells
        if population == "independent":
            return Network(tables, [None] * len(tables), {})
        shape = self._evidence[population]["networks"][index]
        rows = self.slices[index].rows
        parents = shape["parents"]
        states = {}
        apart = set[int]()
        require(len(parents) == len(shape["states"]) == len(tables), "a network omits a variable")
        if self._report["pooled"]:
            rate = self.slices[index].rate
            rows = np.concatenate([part.rows for part in self.slices if part.rate == rate])
            apart = {variable for each in self.problem.attributes for variable in each.boxes[0]}
        for variable, parent in enumerate(parents):
            if parent is None:
                continue
            require(not {variable, parent} & apart, "a pooled network links a sensitive variable")
            require(0 <= parent < len(parents), "a network names no variable")
            named = shape["states"][variable]
            size = tables[variable].shape[1]
            require(len(named) == tables[parent].shape[1], "a network omits a cell")
            distinct, states[variable] = np.unique(named, return_inverse=True)
            keys = states[variable][cells[parent][rows]] * size + cells[variable][rows]
            tables[variable] = self._weigh(rows, keys, len(distinct) * size).reshape(-1, size)
            require(all(tables[variable].sum(axis=1)), "a network has a state with no rows")
        return Network(tables, parents, states)


def _independent(counts: Sequence[BigInts], parts: Parts) -> list[Span]:
    """Weigh the parts for every slice at once."""
    before = [*map(_running_totals, counts)]
    weight = cache(lambda variable, cells: _weight_in(before[variable], cells))
    totals: Any = math.prod(running[:, -1] for running in before)

    def box_weights(box: Box) -> Any:
        return math.prod(map(weight, range(len(box)), map(as_bytes, box)))

    by_mark = (0 * totals + weights for weights in _by_mark(parts, box_weights))
    return [*map(_span, totals, *by_mark)]


def _per_split(counts: Sequence[BigInts], model: Model) -> Span:
    """Convolve the trees' values, which are independent since every test is a fresh coin."""
    require(model.kind != "ensemble", "per-split is not defined for an ensemble")
    before = [*map(_running_totals, counts)]
    coins = [
        Fraction(_weight_in(before[test.variable], as_bytes(test.left)), before[test.variable][-1])
        for test in model.splits
    ]
    totals = {0: 1}
    denominator = 1
    for tree in model.trees:
        left, right, tests = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
        outcomes: dict[int, Fraction] = defaultdict(Fraction)
        pending = [(0, Fraction(1))]
        while pending:
            node, chance = pending.pop()
            if tests[node] == LEAF:
                outcomes[int(tree.value[node, 0])] += chance
            elif chance:
                coin = coins[tests[node]]
                pending += [(left[node], chance * coin), (right[node], chance * (1 - coin))]
        scale = math.lcm(*(chance.denominator for chance in outcomes.values()))
        combined: dict[int, int] = defaultdict(int)
        for votes, chance in outcomes.items():
            factor = int(chance * scale)
            for total, weight in totals.items() if factor else ():
                combined[total + votes] += weight * factor
        totals = combined
        denominator = denominator * scale
    sums = decisions.start(model) + np.array([*totals], np.float64)[:, None]
    winning = itertools.compress(totals.values(), decisions.favours(model, sums))
    return (Fraction(sum(winning), denominator),) * 2


def _running_totals(counts: BigInts) -> BigInts:
    """Give the weight before each cell, and then that of them all."""
    return np.insert(counts, 0, 0, axis=-1).cumsum(axis=-1)


def _weight_in(before: BigInts, cells: bytes) -> Any:
    """Each stretch of the cells adds the weight before its end, less that before its start."""
    edges = np.diff(flags(cells, before.shape[-1]), prepend=False).nonzero()[0]
    return (before[..., edges[1::2]] - before[..., edges[::2]]).sum(axis=-1)


def _by_mark(parts: Parts, weight: Callable[[Box], Any]) -> list[Any]:
    return [sum(map(weight, boxes)) for boxes in parts.values()]


def _span(total: int, favourable: int, unfavourable: int, undecided: int) -> Span:
    adds_up = favourable + unfavourable + undecided == total
    require(adds_up, "the parts' probabilities do not add up to 1")
    return (Fraction(favourable, total), 1 - Fraction(unfavourable, total)) if total else None


class Network:
    """Each variable is drawn from one row of its table, which its parent's cell chooses.

    For a variable that has a parent, `states` names that row for each of the parent's cells.
    """

    def __init__(
        self, tables: Sequence[BigInts], parents: Sequence[int | None], states: Mapping[int, Ints]
    ) -> None:
        self._tables, self._parents, self._states = tables, parents, states
        self._children: dict[int | None, list[int]] = defaultdict(list)
        for variable, parent in enumerate(parents):
            self._children[parent].append(variable)
        self._order = list(self._children[None])
        for variable in self._order:
            self._order += self._children[variable]
        require(len(self._order) == len(parents), "a network has a cycle")
        self._sent = list[BigInts]()
        self._message = cache(self._send)

    @property
    def total(self) -> int:
        return self.weight(tuple((1 << table.shape[1]) - 1 for table in self._tables))

    def weight(self, box: Box) -> int:
        places: dict[int, int] = {}
        for variable in reversed(self._order):
            received = map(places.get, self._children[variable])
            places[variable] = self._message(variable, as_bytes(box[variable]), *received)
        return int(math.prod(self._sent[places[root]][0] for root in self._children[None]))

    def draw(self, count: int, rng: np.random.Generator) -> list[Ints]:
        cells = [np.zeros(count, np.min_scalar_type(table.shape[1])) for table in self._tables]
        for variable in self._order:
            table, parent = self._tables[variable], self._parents[variable]
            if parent is None:
                cells[variable][:] = _cells(table[0], count, rng)
                continue
            states = self._states[variable].take(cells[parent])
            for state, weights in enumerate(table):
                rows = np.flatnonzero(states == state)
                cells[variable][rows] = _cells(weights, len(rows), rng)
        return cells

    @cached_property
    def _levelled(self) -> list[BigInts]:
        """The tables, each scaled so that its rows have one sum."""
        totals = (table.sum(axis=1, keepdims=True) for table in self._tables)
        return [t * (math.lcm(*by.flat) // by) for t, by in zip(self._tables, totals, strict=True)]

    def _send(self, variable: int, cells: bytes, *received: int) -> int:
        """Store the box's weight from this variable down, for each state, and give its place."""
        table = self._levelled[variable]
        inside = flags(cells, table.shape[1]).nonzero()[0]
        below = np.ones(len(inside), object)
        for child, place in zip(self._children[variable], received, strict=True):
            below *= self._sent[place][self._states[child][inside]]
        self._sent.append(table[:, inside].dot(below))
        return len(self._sent) - 1


def _cells(weights: BigInts, count: int, rng: np.random.Generator) -> Ints:
    """Each cell owns a stretch of the 62-bit numbers, in proportion to its weight."""
    ends = ((weights.cumsum() << 62) // weights.sum()).astype(np.int64)
    # The first bits settle most numbers' cells, which spares drawing the others and the search.
    rest = 62 - min(count.bit_length(), 16)
    firsts = rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count] >> rest - 46
    numbered = np.arange(len(ends) + 1, dtype=np.min_scalar_type(len(ends)))
    table = numbered.repeat(np.diff(ends >> rest, prepend=0, append=2 ** (62 - rest) + 1))
    table[ends >> rest] = len(ends)
    cells: Ints = table.take(firsts)
    unsettled = np.flatnonzero(cells == len(ends))
    lasts = rng.integers(2**rest, size=len(unsettled))
    numbers = firsts[unsettled].astype(np.int64) << rest | lasts
    cells[unsettled] = ends.searchsorted(numbers, "right")
    return cells


class Sums:
    """Bounds the rate of a model whose trees read one independent variable each.

    Each variable's score is rounded down to a grid, and the distributions are convolved.
    """

    def __init__(self, model: Model) -> None:
        scoring = model.scoring
        terms = [*filter(None, decisions.values_by_cell(model))]
        require(isinstance(scoring, Sum) and len(terms) == len(model.trees), "nothing is convolved")
        assert isinstance(scoring, Sum)
        exponent = 50 - math.frexp(sum(np.abs(values).max() for _, values in terms))[1]
        # By variable and cell, in units of 2**-exponent, and the most that these fall short in all.
        self._scores: dict[int, Any] = defaultdict(int)
        self._lost = 0
        self._favourable = model.favourable
        for variable, values in terms:
            scaled = np.ldexp(values[:, 0], exponent)
            self._scores[variable] += np.floor(scaled).astype(np.int64)
            self._lost += bool((scaled % 1).any())
        needed = Fraction(min(max(scoring.cutoff, -1e300), 1e300)) - Fraction(scoring.base)
        drift = _drift(scoring, [values for _, values in terms]) + Fraction(scoring.slack)
        self._limits = [(needed + side * drift) * Fraction(2) ** exponent for side in (1, -1)]

    def rate(self, counts: Sequence[BigInts], steps: int) -> Ends:
        """`counts` has each variable's weights by cell. The grid has at least `steps` steps."""
        require(0 <= steps <= _MOST_STEPS, "a grid is too fine")
        held = [(s[counts[v] != 0], counts[v][counts[v] != 0]) for v, s in self._scores.items()]
        step = 1 << max((sum(int(np.ptp(s)) for s, _ in held) // (steps or 1)).bit_length() - 1, 0)
        least = 0
        lost = self._lost
        grids = []
        for scores, weights in held:
            places, rests = divmod(scores - scores.min(), step)
            least, lost = least + int(scores.min()), lost + int(rests.max())
            order = places.argsort()
            running = (weights[order].cumsum() << _MASS_BITS) // weights.sum()
            grids.append(np.zeros(places.max() + 1, np.int64))
            np.add.at(grids[-1], places[order], np.diff(running.astype(np.int64), prepend=0))
        # Running totals of masses are only ever rounded down, each time by under one unit.
        error = 2 * sum(len(grid) > 1 for grid in grids)
        while len(grids) > 1:
            grids.sort(key=len, reverse=True)
            skipped, grid = _convolved(grids.pop(), grids.pop())
            least = least + skipped * step
            grids = [*grids, grid]
        surely, possibly = (
            int(grids[0][min(max(math.ceil((limit - start) / step), 0), len(grids[0])) :].sum())
            for limit, start in zip(self._limits, (least, least + lost), strict=True)
        )
        low, high = (Fraction(mass, 1 << _MASS_BITS) for mass in (max(surely - error, 0), possibly))
        return (low, high) if self._favourable else (1 - high, 1 - low)


def _convolved(one: Ints, other: Ints) -> tuple[int, Ints]:
    """Multiplies integers whose 64-bit digits are the masses. Counts the empty first places too."""
    product = math.prod(mpz.from_bytes(grid.tobytes(), "little") for grid in (one, other))
    digits = np.frombuffer(product.to_bytes(8 * (len(one) + len(other)), "little"), np.int64)
    masses = np.diff(digits.cumsum() >> _MASS_BITS, prepend=0)
    first, last = masses.nonzero()[0][[0, -1]].tolist()
    return first, masses[first : last + 1]


def _drift(scoring: Sum, terms: Sequence[Floats]) -> Fraction:
    """How far from the cut-off a real sum must end for the library's rounded one to stay there."""
    roundoff = Fraction(float(np.finfo(scoring.precision).eps)) / 2
    peaks = [Fraction(float(np.abs(values).max())) for values in terms]
    so_far = abs(Fraction(scoring.base))
    to_come = sum(peaks, Fraction())
    sizes = Fraction()
    quantum = 2.0 ** math.frexp((so_far + to_come) * roundoff)[1]
    if not (scoring.base % quantum or any((values % quantum).any() for values in terms)):
        return Fraction(0)
    for peak in peaks:
        so_far = so_far + peak
        to_come = to_come - peak
        # A sum that ends near the cut-off was never further from it than the terms still to come.
        sizes += min(so_far, Fraction(min(abs(scoring.cutoff), 1e300)) + to_come)
    # Twice the first-order error covers the errors of the errors.
    require(8 * len(peaks) * roundoff < 1, "the model has too many trees")
    return 2 * roundoff * sizes
