"""The shape of the package: its imports, its public names and its options."""

import ast
import graphlib
import inspect
import itertools
from pathlib import Path

import pytest

import fairverify
from fairverify._api import COMMANDS
from fairverify._evidence.export import FORMATS
from fairverify._metrics.definitions import ERROR_RATIOS, METRICS
from fairverify._options import Options, shared
from fairverify._populations import POPULATIONS


def imported(node):
    """Imports inside functions count, but not those that only a type checker follows."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, "") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_no_import_cycles():
    root = Path(fairverify.__file__).parent
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
    }
    imports = {
        module: {
            f"{source}.{name}" if f"{source}.{name}" in paths else source
            for source, name in imported(ast.parse(path.read_bytes()))
        }
        for module, path in paths.items()
    }
    assert "fairverify._api.exact" in imports["fairverify._api.commands"]
    # Raises CycleError, naming the modules.
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize("name", fairverify.__all__)
def test_every_public_name_is_there(name):
    assert getattr(fairverify, name).__name__ == name


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_parameter(name):
    function = getattr(fairverify, name)
    lines = function.__doc__.splitlines()
    entries = {
        line.partition(" : ")[0]
        for line, below in itertools.pairwise(lines)
        if below.startswith("    ")
    }
    assert set(inspect.signature(function).parameters) <= entries


def test_the_choices_are_those_of_the_registries():
    assert set(shared.METRICS) == {*METRICS, *ERROR_RATIOS}
    assert set(shared.POPULATIONS) == set(POPULATIONS)
    assert set(shared.FORMATS) == set(FORMATS)


@pytest.mark.parametrize("given", ["g=F=sex", ["g=F=sex"], {"g=F": "sex"}])
def test_same_as_becomes_a_mapping(given):
    assert Options.of({"same_as": given}).reading.same_as == {"g=F": "sex"}


@pytest.mark.parametrize("given", ["gender", "gender=", ["g=sex", "g=race"], {"g": None}])
def test_a_bad_same_as(given):
    with pytest.raises(fairverify.InputError, match="--same-as"):
        Options.of({"same_as": given})
