"""The groups of options that commands share."""

from fractions import Fraction

from fairverify._errors import InputError
from fairverify._options import kinds
from fairverify._options.declaring import Group, under
from fairverify._outputs import holding, is_our_workbook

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
        "Take this column as it stands, despite any doubt about it. * means all."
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
