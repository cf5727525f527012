"""The manual's self-contained examples run, and its links lead somewhere."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import rplpo_fast as rf

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/loss.md", "docs/equations.md", "docs/boundaries.md", "docs/time.md"]
)
def test_the_examples_run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    assert any(isinstance(value, rf.PDELoss | rf.Grid) for value in names.values())


@pytest.mark.parametrize("name", rf.equations.__all__)
def test_a_built_in_equations_example_runs(name):
    """`--doctest-modules` finds only the docstrings of functions and classes."""
    test = doctest.DocTestParser().get_doctest(
        getattr(rf.equations, name).__doc__, {}, name, name, 0
    )
    failed, tried = doctest.DocTestRunner().run(test)
    assert tried and not failed


def test_every_public_name_has_an_example_and_a_place_in_the_reference():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    for name in rf.__all__:
        assert f"::: rplpo_fast.{name}\n" in reference
        assert inspect.ismodule(getattr(rf, name)) or ">>>" in getattr(rf, name).__doc__, name


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
