"""The manual's references keep in step with the code, and its links lead somewhere."""

import importlib
import re
from collections import defaultdict
from dataclasses import fields
from pathlib import Path

import click
import pytest

import curate
from curate.cli.commands import curate as group

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("manifests/**/*.md"))]


def rows(page, start):
    lines = (ROOT / "docs" / page).read_text().splitlines()
    return [line.strip("| ").split(" | ") for line in lines if line.startswith(f"| `{start}")]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)


def test_every_command_and_option_is_listed_with_the_commands_that_take_it():
    assert [row[0].split()[1] for row in rows("reference/commands.md", "curate ")] == list(group.commands)
    actual = defaultdict(set)
    for name, command in group.commands.items():
        for option in (each for each in command.params if isinstance(each, click.Option)):
            for spelling in (*option.opts, *option.secondary_opts):
                actual[spelling].add(name)
    listed = {}
    for options, cell, _ in rows("reference/commands.md", "-"):
        commands = set(group.commands if cell == "all" else cell.split(", "))
        if commands & {"ingest", "fuse", "audit"}:
            commands.add("run")
        listed |= dict.fromkeys(re.findall(r"`(-[\w-]+)", options), commands)
    assert listed == actual


def test_every_public_name_is_described_and_every_described_type_exists():
    described = set(re.findall(r"`(\w+)", prose(ROOT / "docs" / "reference/python.md")))
    assert {
        *curate.__all__,
        *(field.name for kind in (curate.Outcome, curate.Finding) for field in fields(kind)),
    } <= described
    for module, names in rows("reference/python.md", "curate."):
        assert set(re.findall(r"\w+", names)) <= set(dir(importlib.import_module(module.strip("`"))))


def anchors(path):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.+)", prose(path), re.M)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}".rstrip("#"))
    assert not broken
