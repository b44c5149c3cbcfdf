"""Re-checks a certificate in plain Python and numpy, on whole numbers and `fractions.Fraction`.

It takes the model and the rows from the readers, and imports no engine, population or metric. It
restates their definitions on purpose: a fault in one side then shows as a disagreement.
Start reading at `verify.py`.
"""
