"""Runs the commands and snippets of the manual, as they stand on its pages."""

import re
import subprocess
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, *languages):
    found = re.findall(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    return [(language, code) for skipped, language, code in found if language in languages and not skipped]


def follow(page, languages=("sh", "python", "toml")):
    """A block that starts with a comment naming a file is saved as that file."""
    for language, code in blocks(page, *languages):
        if named := re.match(r"# (\S+)\n", code):
            Path(named[1]).write_text(code)
        elif language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            exec(code, {})
