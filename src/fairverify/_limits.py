"""Sizes past which FairVerify refuses at once rather than running out of time or memory."""

MAX_GROUPS = 10_000
MAX_STRATA_BY_GROUPS = 100_000
MAX_REGRESSORS = 1_500
MAX_COLUMNS = 50_000
MAX_TREES = 100_000
MAX_NODES = 20_000_000
MAX_DEPTH = 20_000
MAX_REPAIRED_GROUPS = 40
MAX_REPAIRED_ROWS_TIMES_TREES = 300_000_000
MAX_NESTING = 50
# For population files. Steps are those of following each variable from each distinct past.
MAX_POPULATION_BYTES = 8_000_000
MAX_POPULATION_VARIABLES = 2_000
MAX_POPULATION_STEPS = 500_000
