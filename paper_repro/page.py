"""The page that sets the published values beside ours."""

import math
from collections.abc import Sequence
from pathlib import Path

import sklearn
from jinja2 import Environment, FileSystemLoader, StrictUndefined

import fairverify
from paper_repro.claims import Claim
from paper_repro.measures import TITLES
from paper_repro.published import NOTABLE
from paper_repro.results import Results
from paper_repro.sizes import Sizes


def render_page(
    results: Results, claims: Sequence[Claim], sizes: Sizes, skipped: Sequence[str]
) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["figure"] = lambda value: "-" if math.isnan(value) else f"{value:.3f}"
    return environment.get_template("page.html").render(
        {name: table.to_dict("records") for name, table in vars(results).items()},
        claims=claims,
        sizes=sizes,
        skipped=skipped,
        titles=TITLES,
        notable=NOTABLE,
        versions=f"FairVerify {fairverify.__version__}, scikit-learn {sklearn.__version__}",
    )
