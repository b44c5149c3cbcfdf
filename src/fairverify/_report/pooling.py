"""What a reader of pooled rates must know about how the model reads the attributes."""

from fairverify._binding.load import Loaded
from fairverify._binding.recodings import are_recodings, name_one_thing


def pooling_warnings(loaded: Loaded) -> list[str]:
    """Where pooling treats what may be an attribute as an ordinary column."""
    problem = loaded.problem
    sensitive = {index for attribute in problem.attributes for index in attribute.variables}
    pooled = {
        problem.model.variables[index].name: problem.cells[index]
        for index in problem.model.tested
        if index not in sensitive
    }
    return [
        f"The model's input {name!r} looks like a recoding of {attribute.name!r}, but it is pooled "
        "like any other, so its use does not show as a gap. If it is the same attribute, name it "
        "with --sensitive instead."
        for attribute in problem.attributes
        for name, cells in pooled.items()
        if name_one_thing(name, attribute.name)
        or are_recodings(loaded.table, name, cells, attribute.name, attribute.codes)
    ]


def pooling_notes(loaded: Loaded) -> list[str]:
    tested = set(loaded.problem.model.tested)
    return [
        f"The model never tests {attribute.name!r}, so pooled rates cannot differ by it."
        for attribute in loaded.problem.attributes
        if tested.isdisjoint(attribute.variables)
    ]
