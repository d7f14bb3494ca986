"""Small tables written here, and then AMD's own where they are at hand."""

import json
import lzma
import tarfile

import msgpack
import pytest
import yaml
from conftest import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from predictor import Config, Gemm, InputError, check, get_device, predict, rank
from predictor.data.storage import load_dataset
from predictor.kernels.hipblaslt.grid import Grid
from predictor.kernels.hipblaslt.library import name_tokens, read_tables

SIDES = (16, 64, 256, 1024)
TILES = {11: (32, 16), 12: (128, 64), 13: (128, 64)}  # by solution index: MacroTile0 and MacroTile1
ENTRIES = [([m, n, 1, k], 11 if m < 256 else 12 if k == 64 else 13) for m in SIDES for n in SIDES for k in (64, 4096)]
KNOBS = {"PLR": 1, "DTVA": 0, "DTVB": 1, "MIK": 16}


def library(out="Half", arch="gfx1201"):
    solutions = [
        {
            "index": index,
            "name": f"Cijk_Alik_Bljk_HHS_MT{m}x{n}x32_MI16x16x1_DTVA0_DTVB1_PLR1_WG32_4_1",
            "problemType": {"aType": "Half", "dType": out, "transA": True, "transB": False},
            "hardwarePredicate": {"type": "AMDGPU", "value": {"type": "Processor", "value": arch}},
            "problemPredicate": {
                "type": "And",
                "value": [{"type": "BoundSizeMultiple", "value": 32 if index == 13 else 1}],
            },
            "sizeMapping": {"macroTile": [m, n, 1], "depthU": 32, "waveNum": 4, "globalSplitU": 1}
            | {"PrefetchGlobalRead": 2, "matrixInstruction": [16, 16, 16, 1]},
        }
        for index, (m, n) in TILES.items()
    ]
    table = {"distance": "GridBased", "table": [{"key": key, "index": index} for key, index in ENTRIES]}
    return msgpack.packb({"solutions": solutions, "library": {"rows": [{"library": table}]}})


def logic(form):
    common = {"DepthU": 32, "NumThreads": 128, "WavefrontSize": 32, "PrefetchGlobalRead": 2, "DirectToVgprB": True}
    common["MatrixInstruction"] = [16, 16, 16, 1]
    own = [{"SolutionIndex": index, "MacroTile0": m, "MacroTile1": n} for index, (m, n) in TILES.items()]
    kind = {"DataType": 4, "DestDataType": 4, "TransposeA": 1, "TransposeB": 0}
    exact = [[[*key, 1, 1, 1, 1], [index, 0.0]] for key, index in ENTRIES]
    if form == "list":
        return [{}, "navi", "gfx1201", [], kind, [common | one for one in own], [], exact, None, None, "", "GridBased"]
    return {"ArchitectureName": "gfx1201", "ProblemType": kind, "DefaultSolution": common, "Solutions": own} | {
        "ExactLogic": exact,
        "LibraryType": "GridBased",
    }


@pytest.fixture
def rocm(tmp_path):
    """An installed library: its folder of tables."""
    folder = tmp_path / "rocm" / "lib" / "hipblaslt" / "library"
    folder.mkdir(parents=True)
    (folder / "a_gfx1201.dat").write_bytes(library())
    (tmp_path / "rocm" / "include" / "hipblaslt").mkdir(parents=True)
    (tmp_path / "rocm/include/hipblaslt/hipblaslt-version.h").write_text("#define HIPBLASLT_VERSION_TWEAK abc123\n")
    return folder


@pytest.mark.parametrize("name", ["a.dat", "a.dat.xz", "list.yaml", "dict.yaml.xz"])
def test_every_form_imports_with_m_and_n_swapped(cli, tmp_path, name):
    content = library() if ".dat" in name else yaml.safe_dump(logic(name[:4])).encode()
    (tmp_path / name).write_bytes(lzma.compress(content) if name.endswith("xz") else content)
    cli("import hipblaslt {} --device gfx1201 --out {}", tmp_path / name, tmp_path / "out.parquet")
    dataset = load_dataset(tmp_path / "out.parquet")
    winners = {sweep.problem: dataset.configs[sweep.best] for sweep in dataset.sweeps}
    assert len(winners) == len(ENTRIES)
    assert winners[Gemm(m=16, n=1024, k=64, dtype="f16", trans_b=True)] == Config(64, 128, 32, 4, 2, 1, KNOBS)


def test_a_folder_imports_past_copies_and_bad_files(cli, rocm, tmp_path):
    (rocm / "copy.dat").write_bytes(library(out="Float"))
    (rocm / "other.dat").write_bytes(library(arch="gfx1200"))
    (rocm / "cut.dat").write_bytes(library()[:500])
    (rocm / "cut.dat.xz").write_bytes(lzma.compress(library())[:200])
    (rocm / "unsafe.yaml").write_text(f"!!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    cli("import hipblaslt {} --device gfx1201 --out {}", rocm, tmp_path / "out.parquet")
    for note in (
        "cut.dat is truncated",
        "cut.dat.xz is truncated",
        "unsafe.yaml is",
        "copy.dat is a copy",
        "32 problems",
    ):
        assert note in cli.stderr
    assert not (tmp_path / "ran").exists()
    assert "cut.dat is" in cli(
        "import hipblaslt {} --device gfx1201 --out {}", rocm / "cut.dat", tmp_path / "b", status=2
    )


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ((17, 65, 1, 64), (64, 256, 1, 64)),  # up, not to the nearest
        ((9000, 1, 1, 64), (1024, 16, 1, 64)),
        ((16, 16, 1, 1024), (16, 16, 1, 64)),
        ((16, 16, 1, 2048), (16, 16, 1, 4096)),  # not the nearer K
        ((64, 16, 4, 64), (256, 16, 1, 64)),  # the batch joins the longer side
    ],
)
def test_grid_lookup(query, found):
    assert Grid((tuple(key), index) for key, index in ENTRIES).lookup(query)[0] == found


sizes = st.tuples(st.integers(1, 6), st.integers(1, 6), st.just(1), st.integers(1, 6))


@given(st.lists(sizes, min_size=1), sizes)
def test_grid_lookup_against_the_rule_written_out(keys, query):
    entries = sorted(((key, place) for place, key in enumerate(keys)), key=lambda entry: entry[0])
    cell = entries
    for axis in range(3):
        values = [key[axis] for key, _ in cell]
        chosen = min((value for value in values if value >= query[axis]), default=max(values))
        cell = [entry for entry in cell if entry[0][axis] == chosen]
    distances = [abs(key[3] - query[3]) / (key[3] + 8 * query[3]) for key, _ in cell]
    assert Grid(entries).lookup(query) == [e for e, d in zip(cell, distances) if d == min(distances)][-1]
    assert Grid(entries).lookup(query, lambda place: place == 0) == (keys[0], 0)


def test_depth_u_may_equal_the_instructions_k():
    def broken(depth, **knobs):
        checks = check(Gemm(64, 64, 64, trans_b=True), Config(64, 64, depth, knobs=knobs), "gfx942", kernel="hipblaslt")
        return [one.name for one in checks if not one.passed]

    assert broken(16, MIK=16, PLR=0) == broken(16, MIK=16, PLR=1) == broken(32, MIK=16, PLR=2) == []
    assert broken(16, MIK=16, PLR=2) == ["local prefetch"]
    assert broken(16, MIK=16, PLR=0, DTVA=1) == ["DirectToVgpr"]
    assert broken(8, MIK=16) == ["DepthU"]


@pytest.fixture
def grid_model(cli, rocm, tmp_path):
    cli("import hipblaslt {} --device gfx1201 --out {}", rocm, tmp_path / "grid.parquet")
    assert "agreement" in cli("train {} --quick --out {}", tmp_path / "grid.parquet", tmp_path / "grid.model")
    return tmp_path / "grid.model"


def test_nn_linear_exports_the_key_that_hipblaslt_looks_up(cli, rocm, grid_model, tmp_path):
    # Linear(4096, 1000) on 20 tokens reaches hipBLASLt as T, N with m = 1000 and n = 20.
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype,trans_b\n20,1000,4096,f16,1\n20,1000,4100,f16,1\n")
    line, paths = "export hipblaslt --device gfx1201 --library {} --model {} --shapes {} --out {}", (rocm, grid_model)
    cli(line, *paths, tmp_path / "shapes.csv", tmp_path / "override.txt")
    version, header, aligned, again, unaligned = (tmp_path / "override.txt").read_text().splitlines()
    assert (version, header) == ("Git Version: abc123", again)
    assert aligned == "T,N,1,1000,20,4096,f16_r,f16_r,f16_r,f32_r,13"
    assert unaligned.endswith(",4100,f16_r,f16_r,f16_r,f32_r,12")  # 13 wins nearer, but needs K to be a multiple of 32
    (tmp_path / "shapes.csv").write_text("m,n,k\n20,1000,4096\n")
    assert "no .dat table" in cli(line, *paths, tmp_path / "shapes.csv", tmp_path / "override.txt", status=2)


def test_tune_next_puts_the_farthest_first(cli, rocm, grid_model, tmp_path):
    rows = ["64,64,64", "60,1000,64", "64,2048,64", "64,14336,4096"]
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype,trans_b\n" + "".join(f"{row},f16,1\n" for row in rows))
    line = "tune-next --device gfx1201 --library {} --model {} --shapes {} --format json"
    gaps = json.loads(cli(line, rocm, grid_model, tmp_path / "shapes.csv"))
    assert [(gap["M"], gap["why"]) for gap in gaps] == [
        (14336, "14 times outside the grid"),
        (2048, "2 times outside the grid"),
    ]


def test_the_users_library_as_the_heuristic(rocm):
    pick = predict(Gemm(16, 100, 64, dtype="f16", trans_b=True), "gfx1201", kernel="hipblaslt", heuristic=rocm)
    assert (pick.source, pick.config.block_n) == ("heuristic", 128)


@pytest.mark.parametrize("device", ["gfx1200", "gfx1201"])
def test_shipped_models_extrapolate_and_say_so(device):
    for dtype in ("fp8", "bf16"):
        near, far = (
            predict(Gemm(512, n, 1024, dtype=dtype, trans_b=True), device, kernel="hipblaslt") for n in (512, 10**6)
        )
        assert (near.source, near.extrapolated, far.source, far.extrapolated) == ("model", False, "model", True)
    assert len(rank(Gemm(1, 1, 1), device, kernel="hipblaslt")) == 5
    with pytest.raises(InputError, match="no heuristic to fall back on"):
        predict(Gemm(64, 64, 64, dtype="i8"), device, kernel="hipblaslt")


def test_name_tokens():
    tokens = name_tokens("Cijk_Alik_Bljk_BBS_HA_MT256x128x64_CMS_MIWT4_2_LWPMn1_WG64_4_1")
    assert list(tokens.values()) == [256, 128, 64, 1, 4, 2, -1, 64, 4, 1]
    assert list(tokens)[3:7] == ["CMS", "MIWT_0", "MIWT_1", "LWPM"]


def test_tensile_log_syntax(cli, tmp_path):
    def name(extra):
        return f"Cijk_Ailk_Bjlk_BBS_BH_MT256x128x64_MI16x16x1{extra}_PGR2_SK3_WS64_WG32_8_1"

    (tmp_path / "a.csv").write_text(
        "run,problem-progress,solution-progress,operation,problem-sizes,solution,validation,time-us,gflops\n"
        "a line of the client's chatter\n"
        f'0,0/0,0/2,x,"(4096,512,1,2048)",{name("_NTB0")},PASSED,2,1\n'
        f'0,0/0,1/2,x,"(4096,512,1,2048)",{name("_NTB4")},FAILED,1,1\n'
        f"0,0/0,2/2,Solution Skipped (slow or doing restoration): {name('_CMS_NTB0')}\n"
    )
    (tmp_path / "b.csv").write_text((tmp_path / "a.csv").read_text()[:-30])
    with tarfile.open(tmp_path / "logs.tar.xz", "w:xz") as archive:
        for member in ("b.csv", "a.csv"):
            archive.add(tmp_path / member, member)
    cli("import tensile-log {} --device mi350x --out {}", tmp_path / "logs.tar.xz", tmp_path / "out.parquet")
    assert "b.csv, line 5: the result row is truncated" in cli.stderr
    assert "1 timings, 1 failed configs, 1 skipped as slow" in cli.stderr
    dataset = load_dataset(tmp_path / "out.parquet")
    assert dataset.sweeps[0].problem == Gemm(512, 4096, 2048, trans_a=True)
    assert dataset.configs[dataset.sweeps[0].best] == Config(128, 256, 64, 4, 2, knobs={"CMS": 0, "NTB": 0})


@needs_shared
@pytest.mark.parametrize(
    ("folder", "name", "one_iteration"),
    [("logic-2024-10", "gfx942", 8), ("logic-2024-10", "gfx1201", 0)]
    + [("7.1.1-dat", name, 0) for name in ("gfx1200", "gfx1201", "gfx1100", "mi210")],
)
def test_nothing_that_amd_ships_is_rejected(folder, name, one_iteration):
    device = get_device(name)
    tables = read_tables([SHARED / f"hipblaslt-{folder}"], device)
    shipped = {(table.path, one): table.problem((1, 1, 1, 1)) for table in tables for one in table.solutions}
    assert len(shipped) > 70
    for (_, one), problem in shipped.items():
        assert all(limit.passed for limit in check(problem, one.config, device, kernel="hipblaslt")), one
    assert sum(one.config.block_k == one.config.knobs["MIK"] for _, one in shipped) == one_iteration


@needs_shared
def test_the_model_beats_the_lookup_on_a_real_table(cli, tmp_path):
    (path,) = SHARED.glob("hipblaslt-7.1.1-dat/*_HH_HH_*Alik_Bljk*gfx1201*")
    cli("import hipblaslt {} --device gfx1201 --out {}", path, tmp_path / "a.parquet")
    cli("evaluate {} --quick --out {}", tmp_path / "a.parquet", tmp_path)
    rows = json.loads((tmp_path / "metrics.json").read_text())["results"][0]["pickers"]
    assert rows["GridBased lookup"]["agreement"]["macro_tile"] == pytest.approx(0.87, abs=0.04)
    assert rows["model"]["mean"] > rows["GridBased lookup"]["mean"] + 0.04
