"""The real compiler is the oracle."""

import math
import re
from dataclasses import replace
from random import Random

import pytest
from conftest import SHARED, needs_shared

from predictor import Config, Conv2d, Gemm, InputError, check, get_device, predict
from predictor.data.storage import load_dataset
from predictor.device import known_devices
from predictor.driver import Report, device_from
from predictor.dtypes import BYTES
from predictor.families.iree import to_config
from predictor.families.iree.op import written
from predictor.families.seeds.table import get_table
from predictor.family import get_family
from predictor.formats.iree import compiler as iree
from predictor.formats.iree.spec import instruction_name, lowering, tuning_spec
from predictor.problem import DIRECTIONS

KERNEL = get_family("iree")
TARGETS = ["gfx1200", "gfx1201", "gfx942", "gfx950", "gfx1250", "rx9060xt", "rx9070xt", "mi300x", "mi355x"]
SELECT = "--pass-pipeline=builtin.module(iree-llvmgpu-select-lowering-strategy)"


def size(random, low, high):
    value = round(math.exp(random.uniform(math.log(low), math.log(high))))
    step = random.choice([1, 16, 32, 128])
    return max(low, round(value / step) * step)


def dtype_for(random, device):
    return random.choice(
        [
            dtype
            for dtype in ("f16", "f16", "bf16", "f32", "i8", "fp8_e4m3", "fp8_e4m3fnuz")
            if KERNEL.runs(dtype, device)
        ]
    )


def random_gemm(random, device, high=20000):
    m, n, k = (size(random, 9, high) for _ in range(3))
    batch = random.choice([1, 1, 1, 6]) if min(m, n) >= 32 else 1
    return Gemm(
        m,
        n,
        k,
        dtype=dtype_for(random, device),
        batch=batch,
        trans_a=random.random() < 0.3,
        trans_b=random.random() < 0.5,
    )


def random_conv(random, device, batches=(2, 3, 8, 16, 32), filters=((3, 3), (3, 3), (5, 5), (2, 2), (7, 3))):
    (r, s), pad = random.choice(filters), random.choice([0, 1])
    return Conv2d(
        batch=random.choice(batches),
        in_h=size(random, 24, 130),
        in_w=size(random, 24, 130),
        in_channels=size(random, 3, 1024),
        out_channels=size(random, 9, 1024),
        filter_h=r,
        filter_w=s,
        stride=random.choice([1, 1, 2]) if (r == 1) == (s == 1) else 1,
        pad_h=pad,
        pad_w=pad,
        dilation=random.choice([1, 1, 2]),
        layout=random.choice(["nhwc", "nhwc", "nchw"]),
        dtype=dtype_for(random, device),
    )


def rewritten_conv(random, device):
    return random_conv(random, device, batches=(1, 1, 4), filters=((1, 1), (1, 1), (3, 3), (1, 3), (3, 1)))


def training_conv(random, device):
    """In any direction, in groups or not, with a stride and a dilation for each axis."""
    (r, s), groups = random.choice([(3, 3), (3, 3), (1, 1), (5, 5), (7, 3), (1, 3)]), random.choice([1, 1, 2, 3, 8])
    return Conv2d(
        batch=random.choice([1, 2, 8, 32]),
        in_h=size(random, 20, 100),
        in_w=size(random, 20, 100),
        in_channels=groups * size(random, 9, 512),
        out_channels=groups * size(random, 9, 512),
        filter_h=r,
        filter_w=s,
        stride=random.choice([1, 1, 2, (2, 1), (1, 2)]),
        pad_h=r // 2,
        pad_w=s // 2,
        dilation=random.choice([1, 1, 1, 2, (1, 2)]),
        groups=groups,
        layout=random.choice(["nhwc", "nchw"]),
        dtype=dtype_for(random, device),
        direction=random.choice(DIRECTIONS),
    )


def read_back(output, count):
    """For each function: the instruction, the tile lists and the threads."""
    found = {}
    for function in output.split("func.func ")[1:]:
        if instruction := re.search(r"mma_layout<(\w+)", function):
            lists = {
                key: re.search(rf"\b{key} = (\[[\d, ]*\])", function)[1]
                for key in ("workgroup", "subgroup", "reduction")
            }
            threads = int(re.search(r"workgroup_size = \[(\d+)", function)[1])
            found[int(re.match(r"@p(\d+)", function)[1])] = instruction[1], lists, threads
    return [found.get(index) for index in range(count)]


def as_read_back(problem, config, device):
    lists = {key: str(values) for key, values in lowering(problem, config).items() if key != "padding"}
    return instruction_name(problem, config, device), lists, config.num_warps * device.subgroup_size


def deduced(problem, device, table="seeds"):
    schedule = KERNEL.schedule(problem, device, KERNEL.seed_table(device, table))
    return schedule and as_read_back(problem, to_config(problem, schedule), device)


def by_opt(problems, target):
    output = iree.run("iree-opt", problems, f"--iree-gpu-test-target={target}@hip", "--mlir-print-local-scope", SELECT)
    return read_back(output, len(problems))


def by_compile(problems, target, *flags):
    flags = (*iree.target_flags(target), "--compile-to=executable-configurations", "--mlir-print-local-scope", *flags)
    return read_back(iree.run("iree-compile", problems, *flags), len(problems))


def disagreements(problems, ours, theirs):
    return [(str(problem), a, b) for problem, a, b in zip(problems, ours, theirs) if a != b]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_seed_heuristic_is_irees(target):
    random, device = Random(target), get_device(target)
    problems = [random_gemm(random, device) for _ in range(170)] + [random_conv(random, device) for _ in range(110)]
    theirs = by_opt(problems, target)
    assert None not in theirs
    assert not disagreements(problems, [deduced(problem, device) for problem in problems], theirs)
    # What `predict` gives differs only where IREE's own pick breaks the register limit.
    for problem, expected in zip(problems, theirs):
        config = predict(problem, device, kernel="iree").config
        if as_read_back(problem, config, device) != expected:
            raw = to_config(problem, KERNEL.schedule(problem, device, KERNEL.seed_table(device, "seeds")))
            assert [one.name for one in check(problem, raw, device, kernel="iree") if not one.passed] == ["registers"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx1201", "mi300x", "gfx950"])
def test_convs_that_the_front_end_rewrites(target):
    random, device = Random(target), get_device(target)
    problems = [rewritten_conv(random, device) for _ in range(30)]
    assert not disagreements(problems, [deduced(problem, device) for problem in problems], by_compile(problems, target))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx1201", "mi300x", "gfx950"])
def test_backward_and_grouped_convs(target):
    random, device = Random(target), get_device(target)
    problems = [training_conv(random, device) for _ in range(60)]
    assert not disagreements(problems, [deduced(problem, device) for problem in problems], by_compile(problems, target))


@pytest.mark.slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_the_op_that_we_give_iree_has_the_shapes_of_the_direction(direction, layout):
    sizes = {"in_h": 10, "in_w": 20, "in_channels": 6, "out_channels": 14, "filter_h": 3, "filter_w": 5}
    conv = Conv2d(batch=4, **sizes, stride=(1, 2), pad_h=1, pad_w=2, groups=2, layout=layout, direction=direction)
    expected = {
        ("forward", "nhwc"): [4, 10, 10, 2, 7],
        ("forward", "nchw"): [4, 2, 7, 10, 10],
        ("backward_data", "nhwc"): [4, 10, 20, 2, 3],
        ("backward_data", "nchw"): [4, 2, 3, 10, 20],
        ("backward_weights", "nhwc"): [2, 7, 3, 5, 3],
        ("backward_weights", "nchw"): [2, 7, 3, 3, 5],
    }
    assert written(conv).shape(2) == expected[direction, layout]
    config = predict(conv, "gfx942", kernel="iree").config
    assert all(one.passed for one in check(conv, config, "gfx942", kernel="iree"))


@pytest.mark.slow
def test_the_old_rdna4_conv_table_disagrees():
    conv = Conv2d(batch=16, in_h=66, in_w=66, in_channels=256, out_channels=256, filter_h=3, filter_w=3, dtype="f16")
    device, (theirs,) = get_device("gfx1201"), by_opt([conv], "gfx1201")
    old = deduced(conv, device, "iree-rdna4-before-23841")
    assert deduced(conv, device) == theirs != old
    assert (old[1]["workgroup"], old[2], theirs[2]) == ("[1, 1, 64, 64, 0]", 128, 256)  # as IREE 3.11 gives


@pytest.fixture
def other_seeds(tmp_path):
    """A table whose picks are not IREE's, so that a dropped config shows."""
    table = re.sub(r"subgroups = \d+, tiles = \d+", "subgroups = 2, tiles = 4", get_table("iree-default").to_toml())
    (tmp_path / "mine.toml").write_text(table.replace("k_bits = 2048", "k_bits = 512"))
    return tmp_path / "mine.toml"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx1201", "gfx942"])
def test_exported_specs_compile_and_take_effect(target, other_seeds, tmp_path):
    random, device = Random(target), get_device(target)
    problems = [Gemm(1000, 300, 77, dtype="f16"), Gemm(3, 512, 100, trans_b=True)]
    problems += [make(random, device) for make in [random_gemm] * 6 + [random_conv] * 3 + [rewritten_conv] * 12]
    training = (training_conv(random, device) for _ in range(100))
    problems += [conv for conv in training if conv.batch > 1 and (conv.filter_h == 1) == (conv.filter_w == 1)][:12]
    picks = {problem: predict(problem, device, kernel="iree", heuristic=other_seeds).config for problem in problems}
    (tmp_path / "spec.mlir").write_text(tuning_spec(picks, device))
    flag = f"--iree-codegen-tuning-spec-path={tmp_path / 'spec.mlir'}"
    ours, stranger = (
        [as_read_back(p, picks[p], device) for p in problems],
        Gemm(1000, 300, 77, dtype="f16", trans_b=True),
    )
    *theirs, untouched = by_compile([*problems, stranger], target, flag)
    assert not disagreements(problems, ours, theirs)
    assert untouched == deduced(stranger, device)
    assert len(disagreements(problems, ours, [deduced(problem, device) for problem in problems])) > len(problems) * 0.7
    iree.run("iree-compile", problems[::4], *iree.target_flags(target), flag, f"-o={tmp_path / 'module.vmfb'}")


@pytest.mark.slow
@pytest.mark.parametrize("arch", sorted({device.arch for device in known_devices() if device.is_amd} - {"gfx1102"}))
def test_every_arch_compiles_a_spec_for_each_of_its_dtypes(arch, other_seeds, tmp_path):
    """IREE 3.14 does not compile for gfx1102."""
    device = get_device(arch)
    problems = [Gemm(256, 256, 256, dtype=dtype) for dtype in BYTES if KERNEL.runs(dtype, device)]
    picks = {problem: predict(problem, device, kernel="iree", heuristic=other_seeds).config for problem in problems}
    (tmp_path / "spec.mlir").write_text(tuning_spec(picks, device))
    flags = f"--iree-codegen-tuning-spec-path={tmp_path / 'spec.mlir'}", f"-o={tmp_path / 'module.vmfb'}"
    assert by_compile(problems, arch, flags[0]) == [as_read_back(p, picks[p], device) for p in problems]
    iree.run("iree-compile", problems, *iree.target_flags(arch), *flags)


def test_an_arch_of_no_known_family_gets_no_instruction():
    problem, stranger = Gemm(256, 256, 256, dtype="f16"), replace(get_device("gfx1100"), arch="gfx1030")
    with pytest.raises(InputError, match="cannot export for gfx1030"):
        tuning_spec({problem: predict(problem, stranger, kernel="iree").config}, stranger)
    assert not device_from(Report("AMD Radeon RX 6900 XT", "gfx1030", 40, 4)).instructions("f16")


def test_export_refuses_what_iree_would_drop(cli, tmp_path):
    shapes, line = tmp_path / "shapes.csv", "export iree --device gfx1201 --shapes {} --out {}"
    shapes.write_text("m,n,k\n64,64,64\n1,4096,4096\n")
    assert "1x4096x4096 bf16 a @ b: IREE would silently ignore" in cli(line, shapes, tmp_path / "spec.mlir", status=2)
    assert not (tmp_path / "spec.mlir").exists()
    shapes.write_text("m,n,k\n64,64,64\n")
    cli(line, shapes, tmp_path / "spec.mlir")
    assert "WMMAR4_F32_16x16x16_BF16" in (tmp_path / "spec.mlir").read_text()


@pytest.mark.slow
def test_check_compile_finds_the_spills_that_the_limit_predicts(cli):
    line = (
        "check --device gfx1201 --kernel iree --dtype f16 --block-m 256 --block-n {} --block-k 32 --num-warps 8 "
        "--compile --knob mma_mn=16 --knob mma_k=16 --knob subgroups_m=4 --knob subgroups_n=2"
    )
    assert ", 0 spilled" in cli(line, 64)
    out = cli(line, 256, status=1)
    assert "REJECTED  registers" in out
    assert int(re.search(r"(\d+) spilled", out)[1]) > 100


def test_a_config_without_its_knobs_is_not_compiled(cli):
    line = "check --device gfx942 --kernel iree --block-m 64 --block-n 64 --block-k 32 --knob mma_mn=16"
    assert "REJECTED  knobs: needs mma_k, subgroups_m, subgroups_n" in cli(line, status=1)
    assert "knobs: needs mma_k" in cli(line + " --compile", status=2)


def test_a_bad_seed_file_is_named(other_seeds):
    other_seeds.write_text(other_seeds.read_text().replace("tiles = 4", "tiles = 0", 1))
    with pytest.raises(InputError, match=r"mine.toml: gemm.small.tiles must be from 1"):
        predict(Gemm(64, 64, 64), "gfx942", kernel="iree", heuristic=other_seeds)


LOG = """\
gen_id,knob_M,knob_N,knob_K,knob_tile_m,knob_tile_n,knob_tile_k,knob_subgroup_m_cnt,knob_subgroup_n_cnt,\
knob_intrinsic_mn,knob_intrinsic_k,knob_subgroup_m,knob_new,to_compile,compile_status,to_benchmark,\
baseline_benchmark_time_us,benchmark_time_us
1,512,256,128,64,32,2,2,1,16,16,2,7,True,True,True,3,2
2,512,256,128,32,32,2,2,1,16,16,1,7,True,False,False,,
3,512,256,128,32,64,2,2,1,16,16,1,7,False,False,False,,
"""


def test_tuner_log_syntax(cli, tmp_path):
    log, out, line = tmp_path / "log.csv", tmp_path / "out.parquet", "import iree-tuner {} --device gfx1201 --out {}"
    log.write_text(LOG)
    assert "--dtype" in cli(line, log, out, status=2)
    cli(line + " --dtype f16 --trans-b", log, out)
    assert "1 timings, 1 failed" in cli.stderr
    dataset = load_dataset(out)
    assert dataset.configs[0] == Config(
        64, 32, 32, 2, knobs={"mma_mn": 16, "mma_k": 16, "subgroups_m": 2, "subgroups_n": 1}
    )
    assert dataset.sweeps[0].problem == Gemm(512, 256, 128, dtype="f16", trans_b=True)
    assert dataset.sweeps[0].notes.baseline_time_us == 3
    log.write_text(LOG.replace("2,512,256", "2,512,x"))
    assert "log.csv, line 3: knob_n must be a whole number" in cli(line + " --dtype f16", log, out, status=2)
    log.write_text("gen_id,solution_wg_0,solution_mma_idx,benchmark_time_us\n1,64,0,2\n")
    assert "solution_* columns, from a branch" in cli(line + " --dtype f16", log, out, status=2)
    log.write_text(LOG + "Total,1536,768,384,128,128,6,6,3,48,48,4,21,,,,3,2\n")
    cli(line + " --dtype f16", log, out)
    assert "left out as a summary, for its 'Total': line 5" in cli.stderr
    assert "1 timings, 1 failed" in cli.stderr


@needs_shared
def test_no_candidate_of_a_real_log_that_beats_iree_is_rejected(cli, tmp_path):
    cli(
        "import iree-tuner {} --device gfx1201 --dtype f16 --trans-b --out {}",
        SHARED / "iree-tuner",
        tmp_path / "a.parquet",
    )
    dataset = load_dataset(tmp_path / "a.parquet")
    (sweep,) = dataset.sweeps
    fast = [dataset.configs[index] for index in sweep.configs[sweep.times_us < sweep.notes.baseline_time_us]]
    assert (128, 320, 64) in [(config.block_m, config.block_n, config.block_k) for config in fast]
    assert all(one.passed for config in fast for one in check(sweep.problem, config, "gfx1201", kernel="iree"))
