"""Everything that one run measures."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class Results:
    """Each field is also written as a CSV file of its name."""

    table1: pd.DataFrame
    table2: pd.DataFrame
    table3: pd.DataFrame
    figure5: pd.DataFrame
    figure6: pd.DataFrame
    figure7: pd.DataFrame
