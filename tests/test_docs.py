"""The examples in the manual and in the docstrings run, and the reference is complete."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib
import numpy as np
import pymc as pm
import pytest

import pymc_unbiased as pmu

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(pmu.__path__, "pymc_unbiased.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page):
    names = {"__name__": "page"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), names)
    assert names["pmu"] is pmu


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_print_what_they_show(name):
    imports = {"np": np, "pm": pm, "pmu": pmu}
    assert not doctest.testmod(importlib.import_module(name), extraglobs=imports).failed


def test_links_reach_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w/]+\.md)?#?([\w-]*)\)", page.read_text("utf-8")):
            target = (page.parent / (name or page.name)).read_text("utf-8")
            headings = re.findall(r"^#+ (.*)", target, re.M)
            anchors = {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
            assert not anchor or anchor in anchors, f"{page.name} links to {name}#{anchor}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: pymc_unbiased\.(\w+)", (ROOT / "docs/reference.md").read_text(), re.M
    )
    assert sorted(listed) == sorted(pmu.__all__)
