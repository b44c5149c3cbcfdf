"""What each command takes: its arguments, the groups of shared options, and options of its own."""

import math
from fractions import Fraction

from fairverify._files import MARK, holding, is_sealed
from fairverify._options import kinds
from fairverify._options import shared as groups
from fairverify._options.kinds import Group, argument, option, shared
from fairverify._options.shared import (
    in_decisions,
    in_model,
    in_output,
    in_population,
    in_question,
    in_rules,
    in_search,
    in_table,
    in_verdict,
)

PARTS = ("audit", "exact", "individual", "segments", "proxies", "repair")
_MODEL = "A skops, pickle, XGBoost, LightGBM, CatBoost, ONNX or JSON file, or an MLflow folder."
_TABLE = "A CSV, TSV, Parquet, xlsx, Stata, SAS or SPSS file, or - for standard input."
_PEOPLE = f"{_TABLE} A .toml file declares a population instead."
# The seal of a population file or an export begins with the same words, and then a full stop.
_IS_REPAIRED = holding(rf"{MARK}(?!\.)")


class Settings(Group):
    """The last base of a command's class, whose name is the command's with `Settings` after it.

    The base with the positional arguments comes just before it, so that they are the first fields.
    """

    # The parts of a config's question that the command lacks, and that cannot change its answer.
    unaffected_by = tuple[str, ...]()


class _OnTable(Group):
    data: object = argument("DATA", _TABLE)


class _OnCertificate(Group):
    certificate: object = argument("CERTIFICATE", "A file from `exact --certificate`.")
    model: object = argument("MODEL", _MODEL)
    data: object = argument("DATA", _PEOPLE)


class _OnDecisions(groups.ReadingOptions, groups.Pages, groups.Outcome, _OnTable):
    seed: kinds.Count = shared("Seed for a model that decides at random. Default: 0.")


class _Positional(Group):
    model: object = argument("MODEL", _MODEL)
    data: object = argument("DATA", _TABLE)


class _OnModel(groups.ReadingOptions, groups.Configured, groups.Outcome, _Positional):
    pass


class ExactSettings(
    groups.Budget,
    groups.Outputs,
    groups.PopulationOptions,
    groups.Limited,
    groups.Compared,
    _OnModel,
    Settings,
):
    unaffected_by = ("confidence",)
    data: object = argument("DATA", _PEOPLE)


class AuditSettings(groups.DecisionOptions, groups.Audited, _OnDecisions, Settings):
    within: kinds.Names = shared()
    metric: kinds.Choices = shared(
        "What decides, from the metrics of `exact` and the ratios of error "
        "rates, such as false_negative_ratio. Default: reference_ratio."
    )
    baseline: kinds.File = shared("An earlier audit's JSON: fail only on what is clearly worse.")
    sweep: kinds.Switch = in_decisions("Also show the result at every cut-off.")
    control: kinds.Names = in_decisions("For --amounts: hold this column or its bands level.")
    max_gap: kinds.MaybeExact = in_verdict(  # type: ignore[assignment]
        "The largest gap that holds, which then decides too. Default: 0.1; for --amounts, 0.3 of "
        "their standard deviation.",
        "GAP",
        allowed=("0", "1e100"),
    )
    law_144: kinds.Switch = in_output("Put the tables of Local Law 144 on the page.")


class IndividualSettings(groups.Budget, groups.Pages, groups.Weighed, _OnModel, Settings):
    unaffected_by = (*groups.LIMITS, "unknown")
    data: object = argument("DATA", f"{_PEOPLE} Default: all valid inputs.", is_required=False)
    assume: kinds.Names = in_question("Only inputs that satisfy this, as 'a + b <= 1'.", "EXPR")
    similar: kinds.NamesOrMapping = in_question(
        "Let a column differ by up to so much, or by 'any'.", "COLUMN=DELTA"
    )
    refused: kinds.NamesOrMapping = in_question("One-way: only refusals in this group, as sex=F.")
    accepted: kinds.NamesOrMapping = in_question("One-way: only acceptances in this group.")
    margin: kinds.Exact = in_question(
        "Only flips with both raw scores this far from the cut-off.", "G", Fraction(), ("0", "1e30")
    )
    no_missing: kinds.Switch = in_question("No input is missing.")
    dropped_level: kinds.Names = in_question("This one-hot block can be all 0.", "BLOCK")
    witnesses: kinds.Count = in_question("Real rows to show. If given, files do too.", default=3)
    no_row_search: kinds.Switch = in_question("Decide without the table's rows; still count them.")


class _Segmenting(groups.Audited):
    by: kinds.Names = in_search("Make segments of this column. Default: all others.")
    depth: kinds.Count = in_search("The most conditions in a segment.", default=3, allowed=(1, 8))
    jobs: kinds.MaybeCount = shared()


class SegmentsSettings(groups.Decided, _Segmenting, _OnDecisions, Settings):
    sensitive: kinds.NamesOrMapping = shared(
        "Look for a broken limit by this attribute. Without it, look for errors."
    )
    metric: kinds.Choices = shared("Only reference_ratio can be searched.")
    max_gap: kinds.Exact = shared("How far an error rate may exceed the table's. Default: 0.")
    min_group_size: kinds.MaybeCount = shared("What each group needs in a segment. Default: 30.")
    time_limit: kinds.Seconds = shared("Refuse or stop a search that takes longer. Default: 60.")
    weight: kinds.Column = shared("Refused. Give numbers of people as --count.")
    group_shares: kinds.Lists = shared("Refused, since segments counts whole people.")
    bins: kinds.Count = in_search("Quantile bins of a number.", default=8, allowed=(2, 100))
    show: kinds.Count = in_output("The most segments to list.", default=10, allowed=(1, 100))


class ReviewSettings(groups.Pages, _Segmenting, _OnModel, Settings):
    metric: kinds.Choices = shared("What decides. Default: each part's own.")
    confidence: kinds.Chance = shared("For each of audit and segments. Default: 0.95.")
    time_limit: kinds.Seconds = shared("For each part's search. Default: each part's own.")
    seed: kinds.Count = shared()
    skip: kinds.Choices = option("Leave this part out.", "PART", allowed=PARTS)
    out: kinds.Out = option("Write the repaired model, if any.", is_ours=_IS_REPAIRED)


class ProbeSettings(groups.Pages, _OnModel, Settings):
    unaffected_by = (*groups.LIMITS, "weight", "count")
    seed: kinds.Count = shared()
    method: kinds.Choice = in_search(
        "symbolic (default) finds the most; random estimates the share.",
        default="symbolic",
        allowed=("symbolic", "random"),
    )
    budget: kinds.Count = in_search("Distinct inputs to try.", default=1000, allowed=(1, 10**6))
    time_limit: kinds.Seconds = in_search("Stop before the budget is spent.", default=math.inf)
    directed: kinds.Switch = in_search("Search around each find. Default: on.", default=True)
    undirected: kinds.Switch = in_search("Explore the other paths. Default: on.", default=True)
    samples: kinds.Count = in_search("Calls per local surrogate.", default=100, allowed=(10, 10**5))
    categorical: kinds.Names = in_table("Its numbers are codes: try only those in the table.")
    witnesses: kinds.File = in_output(
        "Write every pair as CSV.", is_ours=holding(r"\A\W*_*witness\W+_*side\W+_*decision\W")
    )


class ProxiesSettings(
    groups.Budget, groups.Pages, groups.Scored, groups.Sampled, _OnModel, Settings
):
    unaffected_by = ("metric", "max_gap", "min_ratio", "cross", "no_cross")
    min_group_size: kinds.MaybeCount = shared("Leave out groups and values with fewer rows.")
    reference: kinds.NamesOrMapping = shared("Explain the gap to this group, as in sex=Male.")
    confidence: kinds.Chance = shared("For each column's interval. Default: 0.95.")
    population: kinds.Choices = shared(
        "observed (the default with --reference, --group-shares or a called model), or independent."
    )


class RepairSettings(groups.Pages, groups.Limited, groups.Sampled, _OnModel, Settings):
    label: kinds.Column = shared("True outcomes, for the bad rate and accuracy. Required.")
    metric: kinds.Choices = shared(
        "disparate_impact (default), reference_ratio (default with --reference), "
        "statistical_parity, equal_opportunity or equalized_odds."
    )
    confidence: kinds.Chance = shared(
        "How sure it must be that the repair meets the limit on new rows; 0 holds no rows out, "
        "and meets it on the table itself. Default: 0.95."
    )
    estimate: kinds.Choice = shared()
    jobs: kinds.MaybeCount = shared()
    seed: kinds.Count = shared("Seed for choosing the held-out rows. Default: 0.")
    out: kinds.Out = option(
        "The repaired model. Its ending names the format.", is_ours=_IS_REPAIRED, is_required=True
    )
    keep_selected: kinds.Exact = in_verdict(
        "Keep the share approved this near the original's, at the least bad rate. 1 frees it, and "
        "goes by accuracy.",
        default=Fraction(1, 200),
    )
    held_out: kinds.Exact = in_verdict("The share of rows that confirm.", default=Fraction(1, 2))
    allow_disparate_treatment: kinds.Switch = option("Repair a model that reads the attribute.")
    no_monotone: kinds.Switch = in_model("Keep only the orders and signs that the model stores.")
    time_limit: kinds.MaybeSeconds = in_search("Default: 20 for a single tree, else no limit.")


class CompareSettings(groups.Scored, groups.Sampled, _OnDecisions, Settings):
    unaffected_by = ("min_ratio",)
    label: kinds.Column = shared("True outcomes, by which the bad rate is measured. Required.")
    threshold: kinds.MaybeExact = shared("The champion's cut-off. Challengers approve as many.")
    estimate: kinds.Choice = shared()
    model: kinds.Models = in_decisions("A model to compare.")
    scores: kinds.Names = in_decisions("Or a model's scores.")
    champion: kinds.Text = in_decisions("The file or column in use. Default: the first.", "NAME")
    max_loss: kinds.Exact = in_verdict(
        "The relative rise in the bad rate that is comparable.",
        "RISE",
        Fraction(1, 20),
        ("0", "100"),
    )


class CheckSettings(groups.Trusting, _OnCertificate, Settings):
    pass


class PopulationSettings(
    groups.TableReading, groups.Configured, groups.Grouped, groups.Roles, _OnTable, Settings
):
    unaffected_by = (*groups.LIMITS, *groups.OUTCOME)
    label_positive: kinds.Values = shared()
    no_one_hot: kinds.Names = shared()
    population: kinds.Choices = shared("independent (the default) or network.")
    features: kinds.NamesWithCommas = shared("Write only these, the attributes and the label.")
    out: kinds.Out = option("The .toml file to write. Required.", is_ours=is_sealed)
    bins: kinds.MaybeCount = in_population(
        "Merge each numeric column into about this many values. Default: 1,000.", allowed=(2,)
    )
    min_rows: kinds.Count = in_population(
        "List only values and groups that this many rows have; 1 keeps every value.", default=5
    )


class ExportSettings(
    groups.Searching, groups.PopulationOptions, groups.Grouped, _OnModel, Settings
):
    unaffected_by = groups.LIMITS
    data: object = argument("DATA", _PEOPLE)
    format: kinds.MaybeChoice = option("pcsp, prism or smtlib. Required.", allowed=groups.FORMATS)
    out: kinds.Out = option("The folder to write to. Required.", "DIR")
    envelope: kinds.Switch = option("One model for all groups, with sensitive tests left open.")


class CrosscheckSettings(Settings):
    folder: object = argument("DIR", "A PCSP# export, with NAME.out beside each NAME.pcsp.")
    pat: kinds.File = option("First run your own PAT3.Console.exe, under mono if need be.", "PATH")
    time_limit: kinds.Seconds = option("PAT's time for each model.", default=60)
    force: kinds.Switch = shared()


class EnvelopeSettings(groups.Grouped, _OnModel, Settings):
    unaffected_by = groups.LIMITS
    population: kinds.Choices = shared("per-split, or independent (the default for an ensemble).")
    time_limit: kinds.Seconds = shared()


class ExplainSettings(_OnModel, Settings):
    unaffected_by = (*groups.LIMITS, "group_shares", "unknown")
    model: object = argument("MODEL", "A scikit-learn forest or bagged trees, as a skops file.")
    sensitive: kinds.NamesOrMapping = shared("Taken so that other commands' options carry over.")
    seed: kinds.Count = shared()
    # A rule list that was written by hand has no forest behind it.
    out: kinds.Out = option(
        "Where to write the rule list.",
        is_ours=holding(r'\A{\s*"format": "fairverify-rules".*"about": {"forest"'),
        is_required=True,
    )
    max_rules: kinds.Count = in_rules("The most rules.", default=100)
    theta: kinds.MaybeExact = in_rules("Fix the least information gain of a test.", "GAIN")
    phi: kinds.MaybeExact = in_rules("Fix the least quality of a leaf.", "QUALITY")
    psi: kinds.MaybeExact = in_rules("Fix the class share of one vote.", allowed=("0.001", "1"))
    k: kinds.MaybeCount = in_rules("Fix the rules per signature.")
    particles: kinds.Count = in_rules("The swarm's size.", default=40)
    generations: kinds.Count = in_rules("The swarm's steps.", default=30)


class MitigateSettings(groups.TableReading, groups.Roles, _OnTable, Settings):
    unknown: kinds.Names = shared()
    seed: kinds.Count = shared()
    force: kinds.Switch = shared()
    method: kinds.MaybeChoice = option(
        "recalibration resamples each group to the overall share of positive labels; "
        "augmentation copies each row into every other group.",
        allowed=("recalibration", "augmentation"),
        is_required=True,
    )
    out: kinds.Out = option("Where to write the new table, as CSV.", is_required=True)


class DemoSettings(Settings):
    force: kinds.Switch = shared()
    out: kinds.Out = option("Keep the files here, and print commands to try.", "DIR")
