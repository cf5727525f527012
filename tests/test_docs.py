"""The manual's self-contained examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import rplpo_fast as rf

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/loss.md", "docs/equations.md", "docs/boundaries.md"]
)
def test_the_examples_run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    assert any(isinstance(value, rf.PDELoss | rf.Grid) for value in names.values())


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
