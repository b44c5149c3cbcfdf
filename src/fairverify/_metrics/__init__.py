"""From groups' rates to fairness metrics and verdicts, in interval arithmetic on rationals."""
