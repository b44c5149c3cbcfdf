"""The examples in the README and the manual run as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from fairverify import _limits
from tests.support.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_examples(page):
    """Run the Python blocks and the lines that call fairverify. Returns what those print."""
    names, printed = {}, []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(code, names)
            for name in [name for name in names if name.startswith("test_")]:
                names.pop(name)()
        elif language == "toml":
            Path(re.match(r"(?:# (\w+\.toml)\n)?", code)[1] or "pyproject.toml").write_text(code)
        elif language == "json":
            Path("tree.json").write_text(code)
        elif language == "sh":
            printed += map(run_command, re.findall(r"(?:^|&& )fairverify (.*)", code, re.M))
    return printed


def run_command(line):
    command, _, expected = line.partition("  # exit ")
    command, _, target = command.partition(" > ")
    outcome = run(*shlex.split(command))
    assert outcome.code == int(expected or 0), (line, outcome.out, outcome.err)
    if target:
        Path(target).write_text(outcome.out)
    return outcome.out


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    outcome = run("demo", "--out", folder)
    assert outcome.code == 0
    return folder, outcome.out


def test_the_readme(demo_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_files[0], tmp_path / "work"))
    demo, *_ = run_examples(PAGES[0])
    (shown,) = re.findall(r"^```text\n(.*?)^```", PAGES[0].read_text(), re.M | re.S)
    assert set(shown.splitlines()) <= set(demo.splitlines())


@pytest.mark.parametrize(
    "name",
    [
        "audit",
        "called",
        "commands",
        "compare",
        "gate",
        "certificates",
        "individual",
        "probe",
        "review",
    ],
)
def test_a_reference_page(name, demo_files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(demo_files[0], tmp_path / "work"))
    printed = run_examples(ROOT / "docs" / f"{name}.md")
    assert "VIOLATED" in "".join(printed) + capsys.readouterr().out


def test_the_what_if(demo_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_files[0], tmp_path / "work"))
    page = ROOT / "docs" / "declared.md"
    today, slump, check, *_ = run_examples(page)
    (shown,) = re.findall(r"^```text\n(.*?)^```", page.read_text(), re.M | re.S)
    assert set(shown.splitlines()) <= set(f"{today}{slump}{check}".splitlines())


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run_examples(ROOT / "docs" / "tutorial.md")
    _, pilot, whole, within, review, repaired, _, check, _, gate = printed
    assert re.search(r"more rows .* would settle it", pilot)
    assert "By sex, Female is selected 0.5" in whole
    assert "By sex, Female is selected 0.8" in within
    assert re.search(r"individual .* holds +proved", review)
    assert "hours-per-week carries the most" in review
    assert [text.split()[0] for text in (repaired, check)] == ["HOLDS", "VALID"]
    assert gate.startswith("GATE PASSES")


def test_the_repair_page(demo_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_files[0], tmp_path / "work"))
    (printed,) = run_examples(ROOT / "docs" / "repair.md")
    assert "Wrote fairer.txt" in printed
    assert "the share approved goes from" in printed


def test_the_commands_that_the_demo_suggests(demo_files):
    commands = re.findall(r"^  fairverify (.*)", demo_files[1], re.M)
    assert [run(*shlex.split(command)).code for command in commands] == [1, 1, 1, 1, 0, 0, 1]


def test_the_demo_keeps_a_users_file(demo_files, tmp_path):
    (tmp_path / "adult.csv").write_text("mine")
    assert run("demo", "--out", tmp_path).code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert run("demo", "--out", demo_files[0]).code == 0
    work = shutil.copytree(demo_files[0], tmp_path / "work")
    (work / "tree.skops").write_text("retrained")
    assert run("demo", "--out", work).code == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page_or_a_page_of_its_topic_does():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES[1:])
    for page in PAGES[1:]:
        place = page.relative_to(ROOT / "docs").as_posix()
        assert f"docs/{place}" in readme or ("/" in place and f"({place}" in manual), place


def test_the_stated_limits_are_the_real_ones():
    stated = (ROOT / "docs" / "limits.md").read_text()
    limits = [value for name, value in vars(_limits).items() if name.startswith("MAX_")]
    assert [limit for limit in limits if f"| {limit:,} |" not in stated] == []
