"""`fairverify exact`."""

from typing import Any

import fairverify
from fairverify._cli.flags import Data, Json, Model, takes
from fairverify._cli.output import finish
from fairverify._options import ExactOptions


@takes(ExactOptions)
def exact(model: Model, data: Data, as_json: Json = False, **options: Any) -> None:
    """Verify each group's rates and the fairness metrics, as exact fractions or certified bounds.

    By default the populations are independent and observed, and the verdict must hold in both.

    Example: fairverify exact tree.skops people.csv --sensitive sex --label income
    """
    finish(fairverify.exact(model, data, **options), as_json=as_json)
