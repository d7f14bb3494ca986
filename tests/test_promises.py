"""What a release fixed stays fixed. Add to the files in `stored/`, and never rewrite one."""

import ast
import inspect
import json
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest
from conftest import DATA, ROOT
from test_golden import picks

import predictor
from predictor import Conv2d, load_dataset, rank, train

STORED = Path(__file__).with_name("stored")
# From the bottom up. A module may import from its own layer and those before it.
LAYERS = [
    "errors frozen files progress dtypes problem columns spellings config device driver devices limits family",
    "model",
    "ranking",
    "data",
    "training",
    "evaluation",
    "families",
    "formats",
    "gpu",
    "cli __init__ __main__",
]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_dataset_opens_whole(version):
    path = STORED / f"format-{version}.parquet"
    dataset, expected = load_dataset(path), json.loads(path.with_suffix(".json").read_text())
    assert dataset.summary() == expected["summary"]
    frame = dataset.to_frame()
    assert json.loads(frame.head(1).to_json(orient="records")) == expected["first row"]
    assert frame.time_us.sum() == pytest.approx(expected["total time_us"])


@pytest.mark.parametrize("version", [1, 2, 4, 5])
def test_a_stored_model_ranks_as_it_did(version):
    path = STORED / f"format-{version}.model"
    for entry in json.loads(path.with_suffix(".json").read_text())["picks"]:
        picks = rank(entry["problem"], entry.get("device", "h200"), model=path, top=3)
        assert [pick.config.as_dict() for pick in picks] == entry["configs"]
        assert [pick.efficiency for pick in picks] == pytest.approx(entry["efficiencies"], abs=1e-3)


@pytest.mark.parametrize("name", ["sm_90/triton-conv2d", "gfx942/miopen-conv2d-forward"])
def test_the_models_that_shipped_in_format_1_pick_as_they_did(name):
    path = STORED / f"format-1-{'miopen' if 'miopen' in name else 'conv2d'}.model"
    assert picks(name, path) == json.loads(path.with_suffix(".json").read_text())


def test_format_3_keeps_directions_and_strides_by_axis():
    """The sample has no times: its winners are rocMLIR's untuned defaults."""
    dataset, expected = load_dataset(STORED / "format-3.parquet"), json.loads((STORED / "format-3.json").read_text())
    problems = [Conv2d(**entry["problem"]) for entry in expected]
    assert [sweep.problem for sweep in dataset.sweeps] == problems
    for problem, sweep, entry in zip(problems, dataset.sweeps, expected):
        assert str(dataset.configs[sweep.best]) == entry["winner"]
        (pick,) = rank(problem, "mi300x", model=STORED / "format-3.model", top=1)
        assert (pick.source, str(pick.config)) == ("model", entry["pick"])


def test_a_stored_checksum_still_holds(tmp_path):
    path = STORED / "format-3-checksum.parquet"
    assert load_dataset(path).to_frame().equals(load_dataset(STORED / "format-2.parquet").to_frame())
    (tmp_path / "changed.parquet").write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-CPP"))
    with pytest.raises(predictor.InputError, match="damaged"):
        load_dataset(tmp_path / "changed.parquet")


def test_a_stored_dataset_of_format_4_opens_whole():
    stored, expected = (load_dataset(STORED / f"format-{version}.parquet") for version in (4, 2))
    assert stored.metadata == expected.metadata
    assert stored.to_frame().equals(expected.to_frame())


@pytest.mark.slow
def test_a_format_1_model_can_be_adapted(small):
    def mean_efficiency(data, model):
        configs = (rank(sweep.problem, "h200", model=model)[0].config for sweep in data.sweeps)
        return np.nanmean([data.labels.score(data, sweep, config) for sweep, config in zip(data.sweeps, configs)])

    base, every = STORED / "format-1.model", load_dataset(DATA / "h200-gemm.parquet")
    adapted, signature = train(small, base=base, quick=True), small.sweeps[0].problem.signature
    unseen = every.subset(
        sweep
        for sweep, group in zip(every.sweeps, every.groups)
        if group not in adapted.groups and sweep.problem.signature == signature and sweep.problem.batch == 1
    )
    for data in (small, unseen):
        assert mean_efficiency(data, adapted) > mean_efficiency(data, base)


def test_released_functions_keep_their_arguments():
    """One that is passed by position keeps its place."""
    for name, arguments in json.loads((STORED / "api-0.1.json").read_text()).items():
        parameters = inspect.signature(getattr(predictor, name)).parameters
        by_position = [one for one, its in parameters.items() if its.kind is its.POSITIONAL_OR_KEYWORD]
        assert set(arguments) <= parameters.keys()
        assert by_position[: len(arguments)] == arguments[: len(by_position)]


def imports_of(path):
    """What a module imports when it runs: the paths of our own modules, and the names of other packages."""
    tree = ast.parse(path.read_text())
    for_types = [node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    for node in (node for top in tree.body if top not in for_types for node in ast.walk(top)):
        if isinstance(node, ast.ImportFrom) and node.level:
            home = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for name in {alias.name for alias in node.names} - {"__version__"}:
                files = (
                    home / f"{name}.py",
                    home / name / "__init__.py",
                    home.with_suffix(".py"),
                    home / "__init__.py",
                )
                yield next(file for file in files if file.exists())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((getattr(node, "module", None) or alias.name).partition(".")[0] for alias in node.names)


def test_imports_point_toward_the_vocabulary_and_make_no_circle():
    """So the core, which ends at `evaluation`, knows no family."""
    level = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
    imports = {path: set(imports_of(path)) for path in (ROOT / "predictor").rglob("*.py")}

    def top(path):
        return path.relative_to(ROOT / "predictor").with_suffix("").parts[0]

    for path, imported in imports.items():
        assert all(level[top(one)] <= level[top(path)] for one in imported if isinstance(one, Path)), path
        assert top(path) in ("gpu", "driver") or not imported & {"torch", "triton"}, path
    TopologicalSorter(imports).prepare()
