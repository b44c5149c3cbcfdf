"""The export formats: one encoder and one registry line each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairverify._engines.feasibility import reachable
from fairverify._export.jobs import Job, Plan
from fairverify._ir.walk import leaf_boxes
from fairverify_encoders import pcsp, prism, smtlib
from fairverify_encoders.process import Encoded, Process

# Given a job and the lines of its heading.
Printer = Callable[[Job, Sequence[str]], Encoded]


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str
    comment_mark: str
    printer: Callable[[Plan], Printer]
    # Whether its files hold probabilities.
    weighted: bool = True


def _pcsp(plan: Plan) -> Printer:
    return lambda job, heading: pcsp.encode(_process(job), heading, envelope=job.group is None)


def _prism(plan: Plan) -> Printer:
    return lambda job, heading: prism.encode(_process(job), heading, envelope=job.group is None)


def _process(job: Job) -> Process:
    assert job.process is not None
    return job.process()


def _smtlib(plan: Plan) -> Printer:
    model = plan.model
    paths = [dict(leaf_boxes(model, tree)) for tree in model.trees]
    groups = {job.index: job.box for job in plan.jobs}
    boxes = [box for own in paths for box in own.values()]
    reach = dict(zip(groups, reachable(model.variables, boxes, [*groups.values()]).T, strict=True))

    def printer(job: Job, heading: Sequence[str]) -> Encoded:
        answers = iter(reach[job.index].tolist())
        feasible = [{leaf: next(answers) for leaf in own} for own in paths]
        return smtlib.encode(model, job.box, feasible, heading)

    return printer


FORMATS = {
    "pcsp": Format("PCSP#", ".pcsp", "//", _pcsp),
    "prism": Format("PRISM", ".prism", "//", _prism),
    "smtlib": Format("SMT-LIB", ".smt2", ";", _smtlib, weighted=False),
}
