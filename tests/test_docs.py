"""The examples in the docstrings, the docs and the notebooks run."""

import doctest
import re
from pathlib import Path

import brief
import pytest
lazy import nbclient
lazy import nbformat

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
@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_page(page, capsys, monkeypatch):
    brief.shorten(monkeypatch.setattr)
    exec("\n".join(EXAMPLES[page]), {"__name__": __name__})
    assert capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import brief; brief.shorten()"))
    nbclient.execute(notebook, cwd=str(ROOT / "tests"))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
