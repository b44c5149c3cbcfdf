"""An ensemble's candidates: new leaves that minimise a smooth form of the error under demands.

Each node adds an amount to all the leaves below it, and large amounts are penalised. So a leaf
with few rows moves with its neighbours, and the repair carries over to new rows. Amounts are
cheapest at splits that part the groups, since elsewhere they could only fit noise. A linear model
has an amount for each coefficient instead.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from fairverify._analyses.repair.forest import Candidate, Fit, Order, ScoredNodes
from fairverify._analyses.repair.goal import EVERYONE, Demands, Goal
from fairverify._clock import Clock
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._metrics.performance import Panel

# Positions on the path, in hundredths of the way to parity.
_REFITS = (30, 55, 75, 90, 100, 120, 150, 200)
# Candidates from one refit to the next. They cost nothing, since scores are linear in the leaves.
_BETWEEN, _LISTED = 10, (3, 7, 10)
# A refit is repeated while it misses a demand by more than this share of the rate.
_NEAR_ENOUGH, _MOST_TRIES, _MOST_LAST_TRIES = 1 / 8, 3, 12
# Scores are measured in standard deviations of the original margins, and the loss in accuracy.
# Over this width a decision turns from no to yes.
_SOFTNESS, _LEAST_SOFTNESS = 0.25, 0.05
# The price of the amounts, in rows for each tree, and the most that it may come to for each tree.
_RIDGE_ROWS, _MOST_RIDGE = 5.0, 2e-3
# A node's mix of groups is drawn towards the table's by this share of the rows. Every split counts
# as changing the mix by a little, and a root, which moves all scores alike, by much.
_MIX_PRIOR, _LEAST_PARTING, _ROOT_PARTING = 1e-3, 0.003, 0.3
# The price of moving a row's score, which keeps the ranking. A lender's prices rest on that and on
# the mean chance, so both count for more where the share approved is kept.
_NEARNESS, _NEARNESS_FOR_PRICES, _MEAN_STIFFNESS = 0.005, 0.2, 10.0
_STIFFNESS = 20.0
# How far a row's worth comes from its own label, and not from those of rows with like scores.
_LABEL_TRUST = 0.2
_LEAST_RATE = 0.02
# Steps of L-BFGS at a time, and of the search for the cut-off within each.
_STEPS, _MOST_NEWTON_STEPS = 15, 20
# A coefficient whose sign is kept may shrink by this share.
_MOST_SHRUNK = 0.99


class RefittedPath:
    """Refits from the original through parity, and mixes between them.

    A share that is kept is the whole table's, which looks at no held-out group or label.
    """

    def __init__(self, forest: ScoredNodes, order: Order, goal: Goal) -> None:
        self.forest = forest
        self.goal = goal
        self._refit = Refit(forest, order, goal)

    def candidates(self, clock: Clock) -> list[Candidate]:
        """Give the original, and then the path."""
        goal = self.goal
        steps = range(1, _BETWEEN + 1)
        original = Candidate(goal.whole.people.favoured, lambda: self.forest.original)
        pairs = pairwise([self.forest.original, *self._refitted(clock)])
        mixes = {self._mixed(*pair, step): (pair, step) for pair in pairs for step in steps}
        meeting = (mix for mix in mixes if not goal.confidence and goal.is_met(mix.favoured))
        # Going past the limit costs bad loans, so the step that crosses it is divided again.
        if crossed := next(meeting, None):
            pair, step = mixes[crossed]
            finer = [self._mixed(*pair, step - back / _BETWEEN) for back in steps[:-1]]
            return [original, *mixes, *finer]
        return [original, *mixes]

    def _refitted(self, clock: Clock) -> Iterator[Fit]:
        goal = self.goal
        refit = self._refit
        is_met = bool(self.goal.confidence)
        shares = goal.shares(goal.choosing, goal.room)

        def towards(demands: Demands) -> tuple[Fit, Bools]:
            fit = self.forest.fit(refit.towards(demands.with_share(*shares), clock))
            return fit, fit.margins > self._centre(fit.margins)

        for demands, _ in goal.positions(_REFITS):
            if not clock.left:
                clock.note_time_out()
                return
            fit, favoured = towards(demands)
            for _ in range(_MOST_TRIES - 1):
                if self._is_near(favoured, demands) or not clock.left:
                    break
                refit.press()
                fit, favoured = towards(demands)
            is_met = is_met or goal.is_met(favoured)
            yield fit
        # The table itself must meet the limit, however closely the leaves have to fit it.
        for _ in range(_MOST_LAST_TRIES):
            if is_met or not clock.left:
                return
            refit.press()
            fit, favoured = towards(goal.comparisons.tightened(3 / 4))
            is_met = goal.is_met(favoured)
            yield fit

    def _is_near(self, favoured: Bools, demands: Demands) -> bool:
        panel = self.goal.choosing
        rates = self.goal.rates(panel, favoured)
        inverse_sizes = panel.averages.power(2) @ (1 / panel.grouping.heads)
        level = rates[demands.other].clip(0)
        fewest = inverse_sizes[[demands.one, demands.other]]
        # Chasing a small slice's noise would only ruin the model for new rows.
        noise = 2 * np.sqrt(level * fewest.max(axis=0)) if self.goal.confidence else 0
        return bool((-demands.excess(rates) <= np.maximum(level * _NEAR_ENOUGH, noise)).all())

    def _mixed(self, first: Fit, second: Fit, step: float) -> Candidate:
        margins = first.margins + step / _BETWEEN * (second.margins - first.margins)
        centre = self._centre(margins)
        fit = partial(self._fit, first, second, step / _BETWEEN, centre)
        return Candidate(margins > centre, fit, is_listed=step in _LISTED)

    def _centre(self, margins: Floats) -> float:
        """Find the margin at which a cut-off keeps the share approved."""
        weights = self.goal.whole.weights
        room = float(self.goal.room)
        before = weights @ self.goal.whole.people.favoured
        now = weights @ (margins > 0)
        wanted = np.clip(now, before - room, before + room)
        if wanted == now or not self.goal.keeps_share:
            return 0
        # Scores that only rounding parts must not fall on two sides of the cut-off.
        order = np.argsort(-margins)
        ordered = margins[order]
        cuts = np.flatnonzero(-np.diff(ordered) > 1e-6 * (1 + np.abs(ordered[1:])))
        if not cuts.size:
            return 0
        cut = cuts[np.abs(weights[order].cumsum()[cuts] - wanted).argmin()]
        return float(ordered[cut] + ordered[cut + 1]) / 2

    def _fit(self, first: Fit, second: Fit, share: float, centre: float) -> Fit:
        """Mix two fits, and bring the margin `centre` to the cut-off."""
        forest = self.forest
        trees = len(self.forest.roots)
        margins = first.margins + share * (second.margins - first.margins) - centre
        # Each leaf's distance from its tree's part of the cut-off.
        leaves = first.scores + share * (second.scores - first.scores)
        leaves -= (forest.cutoff + centre) / trees
        factor = 1.0
        if forest.editable.holds_shares and centre:
            # Shares shrink towards 0 or 1, so that they stay shares.
            reach = trees * (forest.high if centre < 0 else forest.low) - forest.cutoff
            factor = reach / (reach - centre)
        factor *= self._stretch(factor * margins) if self.goal.keeps_share else 1
        return Fit(forest.cutoff / trees + factor * leaves, factor * margins)

    def _stretch(self, margins: Floats) -> float:
        """Find a factor that restores the mean chance. It changes no decision or rank."""
        forest = self.forest
        weights = self.goal.whole.weights
        factor = 1.0
        wanted = forest.chances(forest.original.margins)
        for _ in range(3):
            if not (wanted and (found := forest.chances(factor * margins))):
                break
            # Damped, since the mean of two like classes hardly depends on the factor.
            slope, missed = weights @ (found[1] * margins), weights @ (wanted[0] - found[0])
            factor += float(missed * slope / (slope**2 + 1e-4))
            factor = min(max(factor, 3 / 4), 1 if forest.editable.holds_shares else 4 / 3)
        return factor


class _NodeAmounts:
    least = -np.inf
    most = np.inf

    def __init__(self, forest: ScoredNodes, panel: Panel, reached: Any) -> None:
        self.down, self.up = forest.down, forest.up
        self.cover = forest.up(_by_leaf(reached, panel.weights))
        # How far each node's mix of groups is from its parent's, in total variation.
        distance = np.zeros(forest.size)
        for average in panel.averages[: len(panel.compared)]:
            members = average.toarray()[0].clip(0)
            members /= (members / panel.weights.clip(1e-300)).max() or 1
            mix = forest.up(_by_leaf(reached, members)) + members.sum() * _MIX_PRIOR
            mix /= self.cover + _MIX_PRIOR
            distance += np.abs(mix - mix[forest.parent]) / 2
        distance[forest.roots] = _ROOT_PARTING
        self.parting = distance + _LEAST_PARTING


class _CoefficientAmounts:
    """The intercept's, and then one for each coefficient, with its column centred and scaled."""

    def __init__(self, forest: ScoredNodes, panel: Panel, reached: Any, order: Order) -> None:
        terms = forest.editable.linear
        shares = _by_leaf(reached, panel.weights)
        design = sparse.block_diag([sparse.csr_matrix(t.design) for t in terms], format="csr")
        # About the size of a column's values that are not 0.
        sizes = (design.power(2).T @ shares + 1e-30) / (abs(design).T @ shares + 1e-30)
        self.design = design @ sparse.diags(1 / sizes)
        self.means = self.design.T @ shares
        self.first = len(terms[0].design)
        self.cover = np.append(1, (self.design.power(2).T @ shares - self.means**2).clip(0))
        self.parting = np.ones(len(self.cover))
        pairs = zip(terms, np.isin(forest.variable[forest.roots], order.variables), strict=True)
        kept = np.concatenate([term.coefficients * is_kept for term, is_kept in pairs])
        limits = np.append(0, -_MOST_SHRUNK * forest.sign * kept * sizes)
        self.least = np.where(limits < 0, limits, -np.inf)
        self.most = np.where(limits > 0, limits, np.inf)

    def down(self, amounts: Floats) -> Floats:
        change: Floats = self.design @ amounts[1:]
        change[: self.first] += amounts[0] - self.means @ amounts[1:]
        return change

    def up(self, by_node: Floats) -> Floats:
        total = by_node[: self.first].sum()
        return np.append(total, self.design.T @ by_node - self.means * total)


class Refit:
    """An augmented Lagrangian search. Each call to `towards` goes on from the last."""

    def __init__(self, forest: ScoredNodes, order: Order, goal: Goal) -> None:
        self.forest, self.order = forest, order
        panel = goal.choosing
        rows = goal.places(goal.choosing)
        self.reached = reached = forest.reached[rows] if goal.confidence else forest.reached
        self.shares = shares = panel.weights
        self.margins = margins = forest.original.margins[rows]
        self.unit = float(np.sqrt(shares @ (margins - shares @ margins) ** 2)) or 1.0
        # Shares cannot all be shifted alike, so their cut-off stays, and demands keep the share.
        self.is_fixed = not (goal.room or forest.editable.holds_shares)
        self.usual = float(shares @ panel.people.favoured)
        self.gains = shares * self._worth(goal)
        self.nearness = _NEARNESS_FOR_PRICES if goal.keeps_share else _NEARNESS
        chances = forest.chances(margins) if goal.keeps_share else None
        self.mean = chances and float(shares @ chances[0])
        self.averages = sparse.vstack([panel.averages, shares, 0 * shares], format="csr")
        self.amounts = (
            _CoefficientAmounts(forest, panel, reached, order)
            if forest.editable.linear
            else _NodeAmounts(forest, panel, reached)
        )
        one_row = float(shares @ (shares / panel.grouping.heads))
        ridge = min(_RIDGE_ROWS * one_row, _MOST_RIDGE) * len(forest.roots)
        parting = self.amounts.parting
        self.ridge = ridge * np.average(parting, weights=self.amounts.cover) / parting
        self.steps = self._even_steps()
        self.softness = _SOFTNESS
        self.pressure = 1.0
        self.centre = 0.0
        self.position = np.zeros(len(parting))
        self.prices: Floats | float = 0.0

    def press(self) -> None:
        """From now on, count the demands for more, and staying near the original for less."""
        self.pressure *= 2
        self.ridge *= 0.5
        self.position *= self.steps / self._even_steps()
        self.steps = self._even_steps()
        self.softness = max(self.softness * 0.85, _LEAST_SOFTNESS)

    def towards(self, demands: Demands, clock: Clock) -> Floats:
        """Move the nodes' scores nearer to meeting these demands. Their number must not change."""
        forest, shares, averages = self.forest, self.shares, self.averages
        # A small slice's rate is cheap to move, and moves in jumps.
        cheapness = averages.power(2) @ (1 / shares.clip(1e-300))
        cheapness[-1] = cheapness[EVERYONE]
        stiffness = _STIFFNESS * self.pressure / (cheapness[demands.one] + cheapness[demands.other])
        # The soft rates are corrected by what they now differ from the real ones.
        margins = self._placed(self._scores(self.position)[0])
        correction = averages @ ((margins > 0) - expit(margins / self.softness))

        def loss(position: Floats) -> tuple[float, Floats]:
            amounts = position * self.steps
            (scores, sources) = self._scores(position)
            margins = self._followed(scores, self.usual - correction[EVERYONE])
            soft = expit(margins / self.softness)
            missed, slopes = self._missed(demands, averages @ soft + correction)
            prices = np.maximum(self.prices + stiffness * missed, 0)
            drift, pull = self._drift(margins)
            value = (prices @ (prices / stiffness) + self.ridge * amounts @ amounts) / 2

            by_slice = np.zeros(len(correction))
            turning = soft * (1 - soft) / self.softness
            np.add.at(by_slice, [demands.one, demands.other], prices * slopes)
            by_row = (averages.T @ by_slice - self.gains) * turning + pull
            if self.is_fixed:
                # The cut-off follows, and takes back whatever moves all rows alike.
                by_row -= by_row.sum() * shares * turning / (shares @ turning + 1e-300)
            is_inside = scores == scores.clip(forest.low, forest.high)
            by_node = _by_leaf(self.reached, by_row) * is_inside
            if sources is not None:
                by_node = np.bincount(sources.ravel(), np.tile(by_node / 2, 2), forest.size)
            slopes = (self.amounts.up(by_node) + self.ridge * amounts) * self.steps
            return float(value - self.gains @ soft + drift), slopes

        def stop_in_time(_: Floats) -> None:
            if not clock.left:
                raise StopIteration

        limits = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-7, "gtol": 0, "maxcor": 8}
        ends = [end / self.steps / self.unit for end in (self.amounts.least, self.amounts.most)]
        bounds = Bounds(*ends) if np.isfinite(ends).any() else None
        settings = {"jac": True, "bounds": bounds, "callback": stop_in_time, "options": limits}
        self.position = minimize(loss, self.position, method="L-BFGS-B", **settings).x
        scores = self._scores(self.position)[0].clip(forest.low, forest.high)
        missed, _ = self._missed(demands, averages @ (self._placed(scores) > 0))
        self.prices = np.maximum(self.prices + stiffness * missed, 0)
        return np.where(forest.is_leaf, scores, forest.scores)

    def _missed(self, demands: Demands, rates: Floats) -> tuple[Floats, Floats]:
        """By how much each demand is missed, and how that changes with its two rates."""
        # A ratio's shortfall is relative, or else approving fewer would always seem to help.
        usual = max(self.usual, _LEAST_RATE)
        divisor = np.where(demands.is_ratio, rates[demands.other] / usual, 1)
        is_free = demands.is_ratio & (divisor > _LEAST_RATE)
        divisor = divisor.clip(_LEAST_RATE)
        missed = -demands.excess(rates) / divisor
        on_other = demands.factor - is_free * missed / usual
        return missed, np.array([-1 / divisor, on_other / divisor])

    def _drift(self, margins: Floats) -> tuple[float, Floats]:
        """A penalty on moving rows' scores and their mean chance, and its slope."""
        moved = margins - self.margins / self.unit
        penalty = self.nearness * self.shares @ moved**2 / 2
        slope = self.nearness * moved
        if self.mean and (found := self.forest.chances(margins * self.unit)):
            scale = min(self.mean, 1 - self.mean)
            off = (self.shares @ found[0] - self.mean) / scale
            penalty += _MEAN_STIFFNESS * off**2 / 2
            slope += _MEAN_STIFFNESS * off / scale * found[1] * self.unit
        return float(penalty), self.shares * slope

    def _even_steps(self) -> Floats:
        """Steps of these sizes change the loss about equally, which speeds the search."""
        return (self.amounts.cover / 10 + self.ridge) ** -0.5

    def _worth(self, goal: Goal) -> Floats:
        """What approving each row adds to the accuracy or, for a kept share, to its good rate."""
        from sklearn.isotonic import IsotonicRegression

        panel = goal.choosing
        known = (panel.labels >= 0) & (self.shares > 0)
        labels = 1.0 * (panel.labels == 1)
        curve = IsotonicRegression(out_of_bounds="clip")
        curve.fit(self.margins[known], labels[known], self.shares[known])
        trust = _LABEL_TRUST * known
        approved = self.shares * panel.people.favoured
        chances: Floats = trust * labels + (1 - trust) * curve.predict(self.margins)
        bar = approved @ chances / (approved.sum() or 1) if goal.keeps_share else 1 / 2
        return 2 * (chances - float(bar))

    def _scores(self, position: Floats) -> tuple[Floats, Ints | None]:
        """The nodes' scores in order, with the two nodes that each comes from if there is one."""
        wanted = self.order.scores + self.amounts.down(position * self.steps * self.unit)
        if not len(self.order.below):
            return wanted, None
        sources = self.order.sources(wanted)
        return wanted[sources].mean(axis=0), sources

    def _margins(self, scores: Floats) -> Floats:
        change = scores.clip(self.forest.low, self.forest.high) - self.order.scores
        margins: Floats = (self.margins + self.reached @ change.astype(np.float32)) / self.unit
        return margins

    def _placed(self, scores: Floats) -> Floats:
        """The margins, with the cut-off moved to where it keeps a fixed share approved."""
        margins = self._margins(scores)
        if self.is_fixed:
            order = np.argsort(-margins)
            self.centre = margins[order[self.shares[order].cumsum()[:-1].searchsorted(self.usual)]]
        return margins - self.centre

    def _followed(self, scores: Floats, soft_share: float) -> Floats:
        """Likewise for a share of soft decisions, by Newton's steps from the last cut-off."""
        margins = self._margins(scores)
        for _ in range(_MOST_NEWTON_STEPS * self.is_fixed):
            soft = expit((margins - self.centre) / self.softness)
            step = (self.shares @ soft - soft_share) / (self.shares @ (soft * (1 - soft)) + 1e-9)
            self.centre += self.softness * np.clip(step, -2, 2)
            if abs(step) < 1e-3:
                break
        return margins - self.centre


def _by_leaf(reached: Any, by_row: Floats) -> Floats:
    return np.asarray(reached.T @ by_row.astype(np.float32), np.float64)
