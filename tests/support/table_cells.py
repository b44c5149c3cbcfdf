"""Reading a table back as plain lists."""

from fairverify._options import Options
from fairverify._sources.tables.opening import open_table


def column(table, name):
    """The cells of one column, from every batch."""
    batches = (batch.coded(name) for batch in table.batches([name]))
    return [coded.values[code] for coded in batches for code in coded.codes]


def numbers(table, name):
    """The floats of one column, with None for missing."""
    floats = [value for batch in table.batches([name]) for value in batch.numbers(name).tolist()]
    return [None if value != value else value for value in floats]


def opened(source, expected=(), **options):
    return open_table(source, Options.of(options).reading, expected)
