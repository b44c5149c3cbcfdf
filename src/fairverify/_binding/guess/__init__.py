"""All that is assumed in pairing a model with a table, and the evidence against it.

Names may suggest a guess. Only the table's values and the model's cuts bear one out.
"""
