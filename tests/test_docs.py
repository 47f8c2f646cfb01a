"""The examples in the docstrings, the docs and the notebooks run."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import brief
import pytest
lazy import nbclient
lazy import nbformat

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


API = runpy.run_path(str(ROOT / "docs/make_api.py"))
PUBLIC = API["public"]()


def test_the_reference_is_up_to_date():
    assert API["PAGE"].read_text("utf-8") == API["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_explained(name):
    value = PUBLIC[name]
    members = API["members"](value) if inspect.isclass(value) else {}
    assert [own for own, member in members.items() if not inspect.getdoc(member)] == []
    is_record = name.endswith(("Warning", "State", "Info"))
    assert value.__doc__ and (is_record or ">>>" in value.__doc__)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for name, value in PUBLIC.items():
        for example in doctest.DocTestFinder().find(value, name, globs={}):
            runner.run(example)
    assert runner.tries > len(PUBLIC) and not runner.failures


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_page(page, capsys, monkeypatch, request):
    if page == "numpyro.md":
        request.getfixturevalue("unoptimized")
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
