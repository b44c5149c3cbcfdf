"""The groups of options that commands share.

The last ones make up the `Question`: who is compared, among whom, by what, and at what limits.
"""

from fractions import Fraction
from typing import Any

from fairverify._errors import InputError
from fairverify._files import holding, is_our_workbook
from fairverify._options import kinds
from fairverify._options.kinds import Group, under

# The keys of three registries, which are too slow to import for `--help`. A test compares them.
POPULATIONS = ("independent", "observed", "per-split", "network")
FORMATS = ("pcsp", "prism", "smtlib")
METRICS = (
    "statistical_parity",
    "disparate_impact",
    "equal_opportunity",
    "average_odds",
    "equalized_odds",
    "accuracy_parity",
    "true_negative_parity",
    "balanced_accuracy_parity",
    "mistreatment",
    "predictive_parity",
    "reference_ratio",
    "true_positive_ratio",
    "false_negative_ratio",
    "false_positive_ratio",
    "true_negative_ratio",
)
# Whether to run a model file's code is for whoever runs the command to say, never for a file.
TRUST = ("trust_pickle", "trust_type")
# The one population of a population file.
DECLARED = "declared"

in_decisions = under("The decisions")
in_roles = under("Groups and outcomes")
in_question = under("The question")
in_rules = under("Rules")
in_verdict = under("Verdict")
in_population = under("Population")
in_output = under("Output and gate")
in_search = under("Search")
in_model = under("Reading the model")
in_table = under("Reading the table")
in_guesses = under("Settling guesses")


class Decided(Group):
    """Where each row's decision comes from, for the commands that take a table first."""

    model: kinds.Model = in_decisions("A model that decides each row.")
    scores: kinds.Column = in_decisions("Or each row's score. Default cut-off: the median.")
    decisions: kinds.Column = in_decisions("Or each row's decision.")


class DecisionOptions(Decided):
    amounts: kinds.Column = in_decisions("Or each row's price, limit or pay.")


class PopulationOptions(Group):
    population: kinds.Choices = in_population(
        f"From: {', '.join(POPULATIONS)}.", allowed=(*POPULATIONS, DECLARED)
    )
    pooled: kinds.Switch = in_population("Pool all groups' frequencies, to isolate direct use.")

    def only(self, model_kind: str) -> str:
        """For commands that take one. The default is the paper's, which an ensemble lacks."""
        default = "independent" if model_kind == "ensemble" else "per-split"
        first, *others = self.population or [default]
        if others:
            raise InputError(f"This command takes one population. Pass only --population {first}.")
        return first


class Searching(Group):
    time_limit: kinds.Seconds = in_search("Stop searching and drawing after this long.", default=20)
    tolerance: kinds.MaybeExact = in_search(
        "Stop once all proved bounds are this narrow; 0 asks for exact.", "WIDTH"
    )
    jobs: kinds.MaybeCount = in_search("Cores to use. Default: all.")
    scheduler: kinds.Text = in_search(
        "Spread the search over this Dask cluster.", "ADDRESS", may_be_in_config=False
    )
    seed: kinds.Count = in_search("Seed for whatever is sampled.", default=0, allowed=(0,))


class Budget(Searching):
    """What a search and draws may spend."""

    # Reports give it as a float, which must be neither 0 nor 1.
    risk: kinds.Chance = in_search(
        "The most chance that any sampled bound is wrong; 0 allows only proofs.",
        default=Fraction(1, 10**12),
        allowed=("1e-300", "0.9999999999999999"),
    )
    precision: kinds.MaybeExact = in_search(
        "Draw until every rate is known this closely, by proof or sampling.", "WIDTH"
    )


class Trusting(Group):
    trust_pickle: kinds.Switch = in_model(
        "Load a pickle or joblib file, which runs the code in it.", may_be_in_config=False
    )
    trust_type: kinds.Names = in_model(
        "Allow this type in a skops file, which imports and runs its code.",
        "TYPE",
        may_be_in_config=False,
    )


class TableReading(Group):
    one_hot: kinds.Lists = in_table("Read these 0/1 columns as one variable.")
    columns: kinds.NamesWithCommas = in_table("Names for a file without a header, or for an array.")
    na: kinds.Names = in_table("Means missing; COLUMN=TEXT for one column.", "TEXT")
    separator: kinds.Text = in_table("The mark between columns. Default: detected.", "CHAR")
    decimal: kinds.Text = in_table("The decimal mark. Default: detected.", "CHAR")
    encoding: kinds.Text = in_table("The text encoding. Default: detected.", "NAME")
    sheet: kinds.Value = in_table("The sheet of an xlsx file.")


class ReadingOptions(TableReading, Trusting):
    """How the model and the table are read, and paired with each other."""

    missing: kinds.Marker = in_model("What XGBoost was told means missing, or nan; files omit it.")
    rounds: kinds.MaybeChoice = in_model(
        "Which rounds of an early-stopped booster are served.", "best|all", allowed=("best", "all")
    )
    features: kinds.NamesWithCommas = in_model("The columns, in order, of a model without names.")
    sensitive_features: kinds.NamesWithCommas = in_model(
        "The columns that predict takes as an argument of this name. Default: the sensitive ones."
    )
    categories: kinds.Lists = in_model("A column's categories in training order, if not stored.")
    no_one_hot: kinds.Names = in_table("Keep these 0/1 columns apart; * means all.", "PREFIX")
    same_as: kinds.Pairs = in_guesses(
        "This input restates that sensitive attribute.", "COLUMN=ATTRIBUTE"
    )
    unrelated: kinds.Names = in_guesses("This input restates no sensitive attribute.")
    as_is: kinds.Names = in_guesses(
        "Take this column, or `threshold`, as it stands, despite any doubt. * is every column."
    )
    strict: kinds.Switch = in_guesses("Refuse any guess, naming the option that settles it.")


class Configured(Group):
    force: kinds.Switch = in_output(
        "Let an output replace any file but an input.", may_be_in_config=False
    )
    config: kinds.File = in_output(
        "Options from a TOML file, or its tool.fairverify table.", may_be_in_config=False
    )


class Pages(Configured):
    """For the commands whose result is handed on, as a page, a workbook or test cases."""

    html: kinds.File = in_output(
        "Write one self-contained page.",
        is_ours=holding(r"\A<!DOCTYPE html>.*default-src 'none'.*FairVerify"),
    )
    title: kinds.Text = in_output("The page's title.")
    purpose: kinds.Text = in_output("What the decisions are for, as the page says it.")
    date: kinds.Text = in_output("The date on the page. Default: none.")
    xlsx: kinds.File = in_output("Write the tables as a workbook.", is_ours=is_our_workbook)
    junit: kinds.File = in_output(
        "Write JUnit XML.",
        is_ours=holding(r'<testsuites\b.*<testcase [^>]*classname="fairverify[."]'),
    )


class Outputs(Pages):
    """What is written beside the result, and the files that it is judged by."""

    paths: kinds.Switch = in_output("Show each favourable path and its probability as a product.")
    certificate: kinds.File = in_output(
        "Write evidence that `fairverify check` can re-check.",
        is_ours=holding(r'\A{\s*"format": "fairverify-certificate"'),
    )
    baseline: kinds.File = in_output("An earlier JSON report: fail only on what got worse.")


# The parts that only say how groups' rates are judged, and those that say who is approved.
LIMITS = (
    *("metric", "max_gap", "min_ratio", "confidence", "min_group_size", "min_share"),
    *("reference", "cross", "no_cross", "within", "estimate"),
)
DIRECTIONS = ("lower_is_better", "higher_is_better")
OUTCOME = ("positive", *DIRECTIONS, "threshold", "top")
# Pairs that cannot both be meant. A flag for one overrides a config file's other.
OPPOSITES = (DIRECTIONS, ("cross", "no_cross"), ("weight", "count"))


class Roles(Group):
    # Names, or a mapping from each name to a value for each row.
    sensitive: kinds.NamesOrMapping = in_roles(
        "A column, a one-hot prefix, or bands such as age:25,62.",
        "NAME",
    )
    label: kinds.Column = in_roles("The true outcomes. It is not an input of the model.")


class Outcome(Roles):
    label_positive: kinds.Values = in_roles("The favourable label, if not a class.")
    positive: kinds.Values = in_roles(
        "The good outcome. Without it, a pass must hold whichever outcome is good."
    )
    threshold: kinds.MaybeExact = in_decisions(
        "The cut-off. A model predicts its second class from it up. A score is favourable from it "
        "up or, with --lower-is-better, down.",
        "X",
        allowed=("-1e300", "1e300"),
    )


class Weighed(Group):
    weight: kinds.Column = in_roles("Sampling weights, one for each row.")
    count: kinds.Column = in_roles("Each row stands for this many people.")
    given: kinds.Names = in_roles("Only those who meet this, as 'age > 18'.", "EXPR")


class Grouped(Weighed):
    unknown: kinds.Names = in_roles("This value means unknown.", "ATTRIBUTE=VALUE")


class Compared(Grouped):
    """For the commands that compare the groups' rates."""

    # None leaves it to the command: 30 for verdicts at a confidence, and no limit for proofs.
    min_group_size: kinds.MaybeCount = in_verdict(
        "List smaller groups, but do not compare them. Default: 30 at a confidence.", allowed=(0,)
    )
    reference: kinds.NamesOrMapping = in_verdict("Compare with this group, as sex=Male,race=White.")


class Limited(Group):
    metric: kinds.Choices = in_verdict(
        f"What decides. Default: {', '.join(METRICS[:2])} and, with a label, "
        f"{', '.join(METRICS[2:4])}. Also: {', '.join(METRICS[4:11])}.",
        allowed=METRICS,
    )
    max_gap: kinds.Exact = in_verdict("The largest gap that holds.", "GAP", Fraction(1, 10))
    min_ratio: kinds.Exact = in_verdict("The smallest ratio that holds.", "RATIO", Fraction(4, 5))


class Sampled(Compared):
    """For the commands that take the rows as a sample of people."""

    group_shares: kinds.Lists = in_roles("An attribute known only as these columns of chances.")
    merge: kinds.Lists = in_roles("Count these groups of an attribute as one.")
    confidence: kinds.Chance = in_verdict(
        "How sure the verdict must be, for the run as a whole; 0 judges the table's own values.",
        "LEVEL",
        Fraction(19, 20),
        allowed=("0.5", "0.999999999999"),
    )
    min_share: kinds.Exact = in_verdict("Compare no group of a smaller share.", default=Fraction(0))


class Scored(Group):
    """For those of them that can cut scores themselves."""

    top: kinds.MaybeExact = in_decisions("This share of the best scores is favourable, with ties.")
    lower_is_better: kinds.Switch = in_decisions("Low scores are the favourable ones.")
    higher_is_better: kinds.Switch = in_decisions("High scores are the favourable ones.")


class Audited(Scored, Limited, Sampled, Outcome):
    """For those that judge a sample by each attribute, and by their intersections."""

    estimate: kinds.Choice = in_roles(
        "For --group-shares: weighted or regression. Default: a verdict needs both.",
        default="",
        allowed=("weighted", "regression"),
    )
    cross: kinds.Names = in_roles("View this intersection. Default: each pair, and all.", "A,B")
    no_cross: kinds.Switch = in_roles("View each attribute alone.")


class Question(Audited):
    """Made once, from flags and config. A command honours each part that is set, or refuses it."""

    within: kinds.Names = in_roles("Compare like with like, by this column or its bands.")

    def __post_init__(self) -> None:
        for one, other in OPPOSITES:
            values = getattr(self, one), getattr(self, other)
            if all(v if isinstance(v, bool | tuple) else v is not None for v in values):
                raise InputError(f"Give {kinds.flag(one)} or {kinds.flag(other)}, not both.")

    @property
    def only_positive(self) -> kinds.Class | None:
        """The good class of a model that has two."""
        if len(self.positive) > 1:
            raise InputError("This model has two classes, so give --positive once.")
        return self.positive[0] if self.positive else None

    @property
    def row_weights(self) -> Any:
        """The column by which rows are weighed in a rate: sampling weights, or counts."""
        return self.count if self.weight is None else self.weight
