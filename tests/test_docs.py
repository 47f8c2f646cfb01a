"""The examples in the docstrings, the docs and the notebooks run."""

import doctest
import re
from pathlib import Path

import pytest

from pdp_jax.priors import distributions

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


def test_docstrings():
    failed, attempted = doctest.testmod(distributions)
    assert attempted and not failed


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_page(page, capsys):
    exec("\n".join(EXAMPLES[page]), {"__name__": __name__})
    assert capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
