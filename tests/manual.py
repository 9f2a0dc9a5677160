"""Extract the examples of the README and the manual, for the tests that run them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def parse_commands(script, replacements=None):
    """Return the argv of each command, with `replacements` applied to its arguments."""
    replacements = replacements or {}
    return [
        [str(replacements.get(argument, argument)) for argument in shlex.split(line, comments=True)]
        for line in script.replace("\\\n", "").splitlines()
    ]


def commands(page, replacements=None):
    return parse_commands("".join(read_code_blocks(page, "sh")), replacements)
