import ast
import shutil

import pytest
from conftest import ROOT

import predictor


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_on_the_public_api(path, tmp_path):
    import nbclient
    import nbformat

    (tmp_path / "datasets").symlink_to(ROOT / "datasets")
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(shutil.copy(path, tmp_path / "notebooks"), as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells)
    for node in ast.walk(ast.parse("\n".join(cell.source for cell in cells))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("predictor"):
            assert node.module == "predictor"
            assert {alias.name for alias in node.names} <= set(predictor.__all__)
