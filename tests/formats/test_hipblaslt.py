"""Small tables written here, and then AMD's own where they are at hand."""

import csv
import json
import lzma
import re
import tarfile
import zlib

import msgpack
import pytest
import yaml
from conftest import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from predictor import Config, Gemm, InputError, check, get_device, predict, rank
from predictor.data.storage import load_dataset
from predictor.families.hipblaslt.grid import Grid
from predictor.families.hipblaslt.library import name_tokens, read_tables
from predictor.families.hipblaslt.table import Solution, stock_pick

SIDES = (16, 64, 256, 1024)
TILES = {11: (32, 16), 12: (128, 64), 13: (128, 64)}  # by solution index: MacroTile0 and MacroTile1
ENTRIES = [([m, n, 1, k], 11 if m < 256 else 12 if k == 64 else 13) for m in SIDES for n in SIDES for k in (64, 4096)]
KNOBS = {"PLR": 1, "DTVA": 0, "DTVB": 1, "MIK": 16}


def library(out="Half", arch="gfx1201", first=0, rows=(), instruction=(16, 16, 16, 1), **problem_type):
    """`first` is added to the solutions' indices, and `rows` come before the GridBased table."""
    solutions = [
        {
            "index": first + index,
            "name": f"Cijk_Alik_Bljk_HHS_MT{m}x{n}x32_MI16x16x1_DTVA0_DTVB1_PLR1_WG32_4_1",
            "problemType": {"aType": "Half", "dType": out, "transA": True, "transB": False} | problem_type,
            "hardwarePredicate": {"type": "AMDGPU", "value": {"type": "Processor", "value": arch}},
            "problemPredicate": {
                "type": "And",
                "value": [{"type": "BoundSizeMultiple", "value": 32 if index == 13 else 1}],
            },
            "sizeMapping": {"macroTile": [m, n, 1], "depthU": 32, "waveNum": 4, "globalSplitU": 1}
            | {"PrefetchGlobalRead": 2, "matrixInstruction": instruction},
        }
        for index, (m, n) in TILES.items()
    ]
    table = {"distance": "GridBased", "table": [{"key": key, "index": first + index} for key, index in ENTRIES]}
    return msgpack.packb({"solutions": solutions, "library": {"rows": [{"library": one} for one in (*rows, table)]}})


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


@pytest.mark.parametrize("name", ["a.dat", "a.dat.xz", "a.dat.zlib", "list.yaml", "dict.yaml.xz"])
def test_every_form_imports_with_m_and_n_swapped(cli, tmp_path, name):
    content = library() if ".dat" in name else yaml.safe_dump(logic(name[:4])).encode()
    (tmp_path / name).write_bytes({"xz": lzma.compress, "zlib": zlib.compress}.get(name.split(".")[-1], bytes)(content))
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
    # One generation of the parser goes by place, and the other by name.
    places = 0, 1, 3, 4, 5, 6, 17, 18, 19, 21, 34
    names, cells = ([line.split(",")[place] for place in places] for line in (header, aligned))
    assert ",".join(names) == "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index"
    assert ",".join(cells) == "T,N,1,1000,20,4096,f16_r,f16_r,f16_r,f32_r,13"
    assert {len(line.rstrip(",").split(",")) for line in (header, aligned)} == {37}
    assert unaligned.split(",")[34] == "12"  # 13 wins nearer, but needs K to be a multiple of 32
    (tmp_path / "shapes.csv").write_text("m,n,k\n20,1000,4096\n")
    assert "no .dat table" in cli(line, *paths, tmp_path / "shapes.csv", tmp_path / "override.txt", status=2)


def export(cli, folder, library_path, shapes, options=""):
    """The first line, and the index of each row."""
    (folder / "shapes.csv").write_text("m,n,k,dtype,trans_b\n" + shapes)
    line = f"export hipblaslt --force --device gfx1201 --library {{}} --shapes {{}} --out {{}} {options}"
    cli(line, library_path, folder / "shapes.csv", folder / "override.txt")
    version, *lines = (folder / "override.txt").read_text().splitlines()
    return version, [int(row["solution_index"]) for row in csv.DictReader([lines[0], *lines[1::2]])]


def test_an_empty_version(cli, rocm, tmp_path):
    assert export(cli, tmp_path, rocm, "20,1000,4096,f16,1", "--git-version=")[0] == "Git Version: "
    (tmp_path / "rocm/include/hipblaslt/hipblaslt-version.h").write_text("#define HIPBLASLT_VERSION_TWEAK\n#endif\n")
    assert export(cli, tmp_path, rocm, "20,1000,4096,f16,1")[0] == "Git Version: "


@pytest.fixture
def variants(tmp_path):
    """Types that differ only in what a `Gemm` does not say. The hundreds of an index tell them apart."""
    folder = tmp_path / "library" / "gfx1201"
    folder.mkdir(parents=True)
    types = [
        {"useScaleAB": "Scalar", "useE": True},
        {"useScaleAB": "Vector"},
        {"useScaleAB": "Scalar", "useScaleCD": True},
        {"useScaleAB": "Scalar", "bType": "BFloat8", "computeInputType": "Float8BFloat8"},
    ]
    for number, fields in enumerate(types, 1):
        (folder / f"{number}.dat").write_bytes(library("BFloat16", first=100 * number, aType="Float8", **fields))
    return folder.parent


def test_the_stock_pick_is_of_the_calls_own_type(variants):
    tables, problem = read_tables([variants], get_device("gfx1201")), Gemm(64, 64, 64, dtype="fp8", trans_b=True)
    found = {scales: stock_pick(tables, problem, scales)[2].index // 100 for scales in (None, "tensor", "row", "none")}
    assert found == {None: 3, "tensor": 3, "row": 2, "none": 2}  # unscaled, the type with the shortest name answers


def test_an_export_has_a_row_for_each_type_of_its_operands(cli, variants, tmp_path):
    _, indices = export(cli, tmp_path, variants, "20,1000,4096,fp8,1", "--git-version a")
    assert sorted(index // 100 for index in indices) == [1, 2, 3]


def test_an_import_takes_one_type(cli, variants, tmp_path):
    line, out = "import hipblaslt {} --device gfx1201 --out {}", tmp_path / "a.parquet"
    cli(line, variants, out)
    for why in ("only calls with Aux", "SABV, since it is for --scales row", "fp8_e4m3 x fp8_e5m2", "32 problems"):
        assert why in cli.stderr
    cli(line + " --scales row", variants, out)
    assert "SCD_SAB, since it is for --scales tensor" in cli.stderr
    assert "its types are mixed" in cli(line, variants / "gfx1201" / "4.dat", tmp_path / "b.parquet", status=2)


def test_a_zlib_file_wins_over_a_plain_one(rocm):
    (rocm / "a_gfx1201.dat.zlib").write_bytes(zlib.compress(library(first=100)))
    assert [table.solutions[0].index for table in read_tables([rocm], get_device("gfx1201"))] == [111]
    (rocm / "a_gfx1201.dat.zlib").write_bytes(zlib.compress(library())[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_tables([rocm / "a_gfx1201.dat.zlib"], get_device("gfx1201"))


def test_f32_tables_have_no_matrix_instruction(tmp_path):
    (tmp_path / "a.dat").write_bytes(library("Float", aType="Float", instruction=[]))
    pick = predict(Gemm(16, 100, 64, dtype="f32", trans_b=True), "gfx1201", kernel="hipblaslt", heuristic=tmp_path)
    assert (pick.config.tile, pick.config.knobs["MIK"]) == ((64, 128, 32), 1)


def test_only_the_first_range_that_holds_a_size_is_tried(tmp_path):
    ranges = [([1, 20, -1, -1, 1, 1, 100, -1], 13), ([1, 64, -1, -1, -1, -1, -1, -1], 12)]
    row = {"distance": "Range", "table": [{"key": key, "index": index} for key, index in ranges]}
    (tmp_path / "a.dat").write_bytes(library(rows=[row]))
    tables = read_tables([tmp_path], get_device("gfx1201"))

    def stock(n, k):
        table, _, solution = stock_pick(tables, Gemm(5, n, k, dtype="f16", trans_b=True))
        return table.kind, solution.index

    assert (stock(20, 128), stock(21, 128), stock(20, 96)) == (("Range", 13), ("Range", 12), ("Range", 12))
    assert (stock(20, 100), stock(65, 64)) == (
        ("GridBased", 11),
        ("GridBased", 12),
    )  # 13 needs K to be a multiple of 32


def test_behind_a_prediction_table_the_stock_pick_is_unknown(cli, tmp_path):
    (tmp_path / "a.dat").write_bytes(library(rows=[{"type": "Prediction", "table": [11, 12]}]))
    with pytest.raises(InputError, match=r"stock pick .* is unknown: a.dat has a Prediction table"):
        predict(Gemm(16, 100, 64, dtype="f16", trans_b=True), "gfx1201", kernel="hipblaslt", heuristic=tmp_path)
    (tmp_path / "shapes.csv").write_text("m,n,k,dtype,trans_b\n64,14336,4096,f16,1")
    line = "tune-next --device gfx1201 --library {} --shapes {} --format json"
    assert json.loads(cli(line, tmp_path, tmp_path / "shapes.csv")) == []
    assert "1 sizes are left out" in cli.stderr


@pytest.mark.parametrize(
    ("kind", "passing", "failing"),
    [
        ("AIGreaterThanEqual", 341, 342),  # 1,024 cubed in bf16 does 341.3 flops for each byte
        ("AILessThanEqual", 342, 341),
        ("WorkgroupMappingXCCCheck", [4, 8], [4, 38]),
        ("SynchronizerSizeCheck", [16, 16, 5, 5, 4, 2], [16, 16, 5, 5, 5, 2]),
        ("SynchronizerSizeCheck", [16, 16, 5, 5, 5, 1], [16, 16, 5, 5, 5]),
    ],
)
def test_predicates(kind, passing, failing):
    solutions = (Solution(1, Config(16, 16, 16), [{"type": kind, "value": value}]) for value in (passing, failing))
    assert [solution.passes(Gemm(1024, 1024, 1024)) for solution in solutions] == [True, False]


def test_a_predicate_that_we_do_not_know_never_passes(cli, tmp_path):
    stored = msgpack.unpackb(library())
    stored["solutions"][0]["problemPredicate"]["value"].append({"type": "SizeMultiple", "index": 3, "value": 8192})
    (tmp_path / "rocm").mkdir()
    (path := tmp_path / "rocm" / "a.dat").write_bytes(msgpack.packb(stored))
    assert export(cli, tmp_path, path, "20,1000,4096,f16,1", "--git-version a")[1] == [13]
    with pytest.raises(InputError, match="unknown: it hangs on the predicate SizeMultiple"):
        predict(Gemm(16, 16, 64, dtype="f16", trans_b=True), "gfx1201", kernel="hipblaslt", heuristic=path)


def test_a_logic_files_asserts_and_operand_types_count(tmp_path):
    content, problem = logic("dict"), Gemm(16, 1000, 4100, dtype="f16", trans_b=True)
    content["Solutions"][2]["AssertSummationElementMultiple"] = 32
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(content))
    assert stock_pick(read_tables([tmp_path], get_device("gfx1201")), problem)[2].index == 12
    content["ProblemType"]["DataTypeB"] = 11
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match="no table that answers"):
        stock_pick(read_tables([tmp_path], get_device("gfx1201")), problem)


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


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("folder", "name", "one_iteration"),
    [("logic-2024-10", "gfx942", 8), ("logic-2024-10", "gfx1201", 0)]
    + [("7.1.1-dat", name, 0) for name in ("gfx1200", "gfx1201", "gfx1100", "mi210")],
)
def test_nothing_that_amd_ships_is_rejected(folder, name, one_iteration):
    device = get_device(name)
    tables = read_tables([SHARED / f"hipblaslt-{folder}"], device)
    shipped = {
        (table.path, one): table.type.problem((1, 1, 1, 1))
        for table in tables
        if table.type.operands
        for one in table.solutions
    }
    assert len(shipped) > 70
    for (_, one), problem in shipped.items():
        assert all(limit.passed for limit in check(problem, one.config, device, kernel="hipblaslt")), one
    assert sum(one.config.block_k == one.config.knobs["MIK"] for _, one in shipped) == one_iteration


@pytest.mark.slow
@needs_shared
def test_the_model_beats_the_lookup_on_a_real_table(cli, tmp_path):
    (path,) = SHARED.glob("hipblaslt-7.1.1-dat/*_HH_HH_*Alik_Bljk*gfx1201*")
    cli("import hipblaslt {} --device gfx1201 --out {}", path, tmp_path / "a.parquet")
    cli("evaluate {} --quick --out {}", tmp_path / "a.parquet", tmp_path)
    rows = json.loads((tmp_path / "metrics.json").read_text())["results"][0]["pickers"]
    assert rows["GridBased lookup"]["agreement"]["macro_tile"] == pytest.approx(0.87, abs=0.04)
    assert rows["model"]["mean"] > rows["GridBased lookup"]["mean"] + 0.04


@needs_shared
def test_a_real_librarys_variants(cli, tmp_path):
    folder = SHARED / "hipblaslt-7.2.4-variants"
    tables = [table for table in read_tables([folder], get_device("gfx1201")) if table.type.operands]
    index = str(msgpack.unpackb(lzma.decompress((folder / "TensileLibrary_lazy_gfx1201.dat.xz").read_bytes())))
    names = [table.path.name.partition(".")[0] for table in tables]
    assert names == [name for name in re.findall(r"TensileLibrary_\w+", index) if name in names]
    unscaled, row_wise, per_tensor = ({one.index for one in table.solutions} for table in tables)
    assert stock_pick(tables, Gemm(100, 3000, 512, dtype="fp8", trans_b=True))[2].index in per_tensor
    _, indices = export(cli, tmp_path, folder, "100,3000,512,fp8,1", "--git-version=")
    assert [len(held & set(indices)) for held in (unscaled, row_wise, per_tensor)] == [1, 1, 1]
