"""Made-up credit tables of production size, and the models that are fitted to them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from tests.support.data import adult

ROWS = 60_000
_FACTORS = 6


def applicants(columns: int, *, fair: bool, rows: int = ROWS) -> pd.DataFrame:
    """Skewed columns that share a few factors. Unless `fair`, one factor differs by sex."""
    rng = np.random.default_rng(columns)
    is_male = rng.random(rows) < 0.55
    factors = rng.normal(size=(rows, _FACTORS))
    factors[:, 0] += 0.0 if fair else 0.8 * is_male
    latent = factors @ rng.normal(size=(_FACTORS, columns)) / 3 + rng.normal(size=(rows, columns))
    score = latent @ rng.normal(size=columns) / columns**0.5 + latent[:, 0] * latent[:, 1] / 2
    repaid = score + factors[:, 0] + rng.logistic(size=rows) / 2 > 0
    frame = pd.DataFrame(np.exp(latent / 2).round(4)).add_prefix("x")
    return frame.assign(sex=np.where(is_male, "M", "F"), repaid=repaid.astype(int))


def files(name: str, folder: Path) -> tuple[Path, Path]:
    """The model and table of `lightgbm-fair`, `xgboost-unfair`, `forest` and so on, made once."""
    family, _, kind = name.partition("-")
    suffix = {"lightgbm": "txt", "xgboost": "ubj", "forest": "skops"}[family]
    model, table = folder / f"{name}.{suffix}", folder / f"{name}.csv"
    if table.exists():
        return model, table
    if family == "forest":
        frame = adult()
        frame["repaid"] = (frame.pop("income") == ">50K").astype(int)
        inputs = frame.drop(columns="repaid")
        encoder = (OneHotEncoder(sparse_output=False), list(inputs.select_dtypes(exclude="number")))
        steps = make_column_transformer(encoder, remainder="passthrough")
        pipeline = make_pipeline(steps, RandomForestClassifier(random_state=0))
        skops.io.dump(pipeline.fit(inputs, frame["repaid"]), model)
    else:
        frame = applicants(40 if family == "lightgbm" else 200, fair=kind == "fair")
        rows = frame.drop(columns=["sex", "repaid"]), frame["repaid"]
        if family == "lightgbm":
            LGBMClassifier(n_estimators=500, verbose=-1).fit(*rows).booster_.save_model(model)
        elif kind == "unfair":
            # Fitting takes over ten minutes, and the other model is unfair to these people too.
            shutil.copy(files("xgboost-fair", folder)[0], model)
        else:
            booster = XGBClassifier(n_estimators=2_000, max_depth=8, learning_rate=0.02)
            booster.fit(*rows).save_model(model)
    frame.to_csv(table, index=False)
    return model, table
