"""The manual's Python runs, its problem files load, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import hjb
from hjb.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language):
    found = {
        name: re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
        for name, page in PAGES.items()
    }
    return [pytest.param(parts, id=name) for name, parts in found.items() if parts]


@pytest.mark.parametrize("parts", blocks("python"))
def test_python_blocks_run(parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    exec("\n".join(parts), names)
    for name in names.keys() & {"report"}:
        assert names[name].verdict == "pass"


@pytest.mark.parametrize("parts", blocks("toml"))
def test_problem_files_load(parts, tmp_path):
    for text in parts:
        (tmp_path / "p.toml").write_text(text, "utf-8")
        assert hjb.load_problem(tmp_path / "p.toml").dim >= 1


@pytest.mark.parametrize("parts", blocks("sh"))
def test_commands_parse(parts):
    commands = typer.main.get_command(app).commands
    for line in re.findall("^hjb (.*)", "".join(parts), re.M):
        name, *arguments = shlex.split(line, comments=True)
        assert commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall("^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
