import pandas as pd
import pytest
from conftest import CONFIG_COLUMNS, DATA

from predictor import Config, Gemm, check, get_device
from predictor.data.storage import bundled_datasets, load_dataset
from predictor.evaluation.pruning import pruning
from predictor.families.resources import register_cap
from predictor.families.tiled import FLAT_RULE
from predictor.family import get_family
from predictor.problem import Signature


def test_no_config_that_the_compiler_found_too_large_passes():
    kernel, h100, overflows, exact = get_family("triton"), get_device("h100"), 0, 0
    compiled = pd.read_parquet(DATA / "compiled-sm_90.parquet")
    for row in compiled.itertuples():
        gemm = Gemm(16, 16, 16, dtype=row.dtype, trans_a=row.trans_a, trans_b=row.trans_b)
        signature = Signature(row.op, gemm.signature.dtype, gemm.layout if row.op == "gemm" else "nhwc", row.unaligned)
        config = Config(*(getattr(row, name) for name in CONFIG_COLUMNS[:5]))
        exact += kernel.shared_bytes(signature, config, h100) == row.shared_bytes
        if row.shared_bytes > h100.shared_bytes:
            overflows += 1
            assert not kernel.is_legal(signature, config, h100), row
    assert overflows == 25
    assert exact / len(compiled) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("path", bundled_datasets("auto"), ids=lambda path: path.stem)
def test_no_measured_winner_is_rejected(path):
    lost = {limit["limit"]: limit["winners_lost"] for limit in pruning(load_dataset(path))}
    assert lost.keys() >= {"tile shape", "subgroups", "shared memory", "threads", "registers", FLAT_RULE}
    assert not any(lost.values())


@pytest.mark.parametrize(
    ("device", "caps"),
    [
        ("gfx942", [512, 256, 128]),
        ("gfx1250", [1024, 512, 256]),
        ("gfx1201", [256, 256, 256]),
        ("h100", [255, 255, 128]),
    ],
)
def test_register_cap_depends_on_arch_and_subgroups(device, caps):
    assert [register_cap(get_device(device), warps) for warps in (4, 8, 16)] == caps


def test_a_rejection_states_need_and_limit(cli):
    out = cli("check --device h100 --block-m 128 --block-n 256 --block-k 128 --num-warps 4 --num-stages 3", status=1)
    assert "REJECTED  shared memory: needs 294,912 bytes; the limit is 232,448" in out
    assert "REJECTED  registers: needs 256 accumulators per lane; the limit is under 255" in out
    assert "REJECTED" not in cli("check --device h100 --block-m 128 --block-n 128 --block-k 16")


@pytest.mark.parametrize(
    ("arch", "trans_a", "trans_b", "config", "compiled_bytes"),
    [
        ("gfx950", True, False, Config(32, 32, 256, 4, 3), 104320),
        ("gfx950", True, True, Config(512, 64, 64, 16, 2), 155824),
        ("gfx950", False, True, Config(16, 256, 64, 8, 4), 143328),
        ("gfx1250", False, True, Config(64, 512, 64, 8, 4), 313312),
        ("gfx1250", True, False, Config(64, 128, 128, 4, 2), 110528),
    ],
)
def test_amd_padding_follows_the_layout(arch, trans_a, trans_b, config, compiled_bytes):
    signature = Gemm(64, 64, 64, trans_a=trans_a, trans_b=trans_b).signature
    assert (
        0
        <= get_family("triton").shared_bytes(signature, config, get_device(arch)) - compiled_bytes
        < compiled_bytes / 100
    )


@pytest.mark.parametrize(
    ("arch", "dtype", "config", "compiled_bytes"),
    [
        ("gfx950", "fp8", Config(8, 512, 128, 8, 2), 262144),
        ("gfx942", "bf16", Config(1, 64, 128, 4, 1), 32768),
        ("gfx942", "fp8_e4m3fnuz", Config(64, 256, 8, 8, 6), 32768),
        ("gfx942", "i8", Config(64, 16, 16, 8, 2), 4096),
    ],
)
def test_a_small_tile_can_need_more_lds_than_its_pipeline(arch, dtype, config, compiled_bytes):
    need = get_family("triton").shared_bytes(Gemm(64, 64, 64, dtype=dtype).signature, config, get_device(arch))
    assert 0 <= need - compiled_bytes <= 1024


def test_illegal_shapes():
    failed = [c.name for c in check(Gemm(64, 64, 64), Config(48, 64, 32, num_warps=48), "h100") if not c.passed]
    assert failed == ["tile shape", "subgroups", "threads"]


@pytest.mark.parametrize(
    ("device", "dtype", "tile", "legal"),
    [
        ("gfx942", "bf16", (1, 4, 8), True),
        ("h100", "bf16", (4, 8, 16), True),
        ("h100", "bf16", (16, 16, 8), False),
        ("h100", "i8", (16, 16, 16), False),
    ],
)
def test_the_least_tile_is_tritons(device, dtype, tile, legal):
    assert all(one.passed for one in check(Gemm(64, 64, 64, dtype=dtype), Config(*tile), device)) == legal


@pytest.mark.parametrize(
    ("device", "config", "kernel", "broken"),
    [
        ("b200", Config(256, 256, 64, 8, 3), "triton", []),
        ("h100", Config(256, 256, 64, 8, 3), "triton", ["registers"]),
        ("rtx5090", Config(256, 256, 32, 8, 2), "triton", ["registers"]),
        ("b200", Config(256, 256, 32, 16, 2), "triton", ["registers"]),
        ("b200", Config(256, 256, 32, 8, 2, knobs={"persistent": 1}), "triton-tma", ["tensor memory"]),
    ],
)
def test_blackwell_keeps_its_sums_in_tensor_memory(device, config, kernel, broken):
    checks = check(Gemm(4096, 4096, 4096), config, device, kernel=kernel)
    assert [one.name for one in checks if not one.passed] == broken
