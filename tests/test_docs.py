"""The documentation's examples run, its links lead somewhere, and its reference matches the code."""

import dataclasses
import inspect
import operator
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastq as fq

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES}
REFERENCE = (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_reference_has_every_public_name():
    assert {*fq.__all__, "VectorEnv"} - set(re.findall(r"`(\w+)", REFERENCE)) == {"__version__"}


@pytest.mark.parametrize(("name", "arguments"), re.findall(r"`([\w.]+)\((.*?)\)`", REFERENCE))
def test_the_reference_gives_true_signatures(name, arguments):
    signature = inspect.signature(operator.attrgetter(name)(fq))
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    written = str(inspect.Signature(bare)).replace(repr(float), "float").replace(repr(dataclasses.MISSING), "MISSING")
    assert written == f"({arguments})"
