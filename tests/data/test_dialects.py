"""Real timings of our kernel, in the columns of CUTLASS's profiler and of IREE's tuner."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import SHARED, needs_shared

from predictor import Conv2d, Gemm, load_dataset

CUTLASS_KNOBS = [
    "Operation",
    "gemm_kind",
    "split_k_mode",
    "split_k_slices",
    "raster_order",
    "use_pdl",
    "swizzle_size",
    "op_class",
    "accum",
    "cta_m",
    "cta_n",
    "cta_k",
    "cluster_m",
    "cluster_n",
    "cluster_k",
    "stages",
    "warps_m",
    "warps_n",
    "warps_k",
    "inst_m",
    "inst_n",
    "inst_k",
    "min_cc",
    "max_cc",
]


def as_cutlass(recorded):
    rows = recorded[recorded.block_k.isin([64, 128]) & recorded.num_stages.isin([3, 4])].dropna(subset="time_us")
    names = [f"cutlass_gemm_{one.block_m}x{one.block_n}_{one.block_k}x{one.num_stages}_tn" for one in rows.itertuples()]
    flops = 2 * rows.m.astype(int) * rows.n * rows.k
    return pd.DataFrame(
        {"Problem": rows.groupby(["m", "n", "k"]).ngroup() + 1, "Provider": "CUTLASS", "OperationKind": "gemm"}
        | {"Operation": names, "Disposition": "not_verified", "Status": "success", "gemm_kind": "universal"}
        | {"m": rows.m, "n": rows.n, "k": rows.k, "A": "bf16:row", "B": "bf16:column", "C": "void:row", "D": "bf16:row"}
        | {"alpha": 1, "beta": 0, "split_k_mode": "serial", "split_k_slices": rows.split_k, "batch_count": 1}
        | {"raster_order": "heuristic", "use_pdl": "false", "swizzle_size": 1, "op_class": "tensorop", "accum": "f32"}
        | {"cta_m": rows.block_m, "cta_n": rows.block_n, "cta_k": rows.block_k}
        | {"cluster_m": 1, "cluster_n": 1, "cluster_k": 1, "stages": rows.num_stages}
        | {"warps_m": rows.num_warps // 2, "warps_n": 2, "warps_k": 1, "inst_m": 16, "inst_n": 8, "inst_k": 16}
        | {"min_cc": 80, "max_cc": 1024, "Bytes": 2 * rows.k * (rows.m + rows.n), "Flops": flops}
        | {"Flops/Byte": flops // rows.k, "Runtime": rows.time_us / 1000, "GB/s": rows.k / rows.time_us}
        | {"GFLOPs": flops / rows.time_us / 1000}
    )


@pytest.mark.slow
def test_cutlass_trains_with_all_its_knobs(cli, recorded, tmp_path):
    rows = as_cutlass(recorded[recorded.block_k == 64].reset_index(drop=True))
    rows.loc[rows.cta_n == 64, "Disposition"] = "incorrect"
    pd.concat([rows, rows.head(3).assign(Provider="cuBLAS")]).to_csv(tmp_path / "profile.csv", index=False)
    cli("train {} --device h200 --kernel cutlass --quick --out {}", tmp_path / "profile.csv", tmp_path / "a.model")
    assert f"knobs: {', '.join(CUTLASS_KNOBS)}; tile: cta_m x cta_n x cta_k; result: Runtime" in cli.stderr
    ask = "predict --device h200 --model {} --m 100 --n 3000 --k 2048 --trans-b --top 50 --format csv"
    picks = pd.read_csv(io.StringIO(cli(ask, tmp_path / "a.model")), dtype=str)
    assert set(picks.source) == {"model"}
    ran = rows.loc[rows.cta_n != 64, CUTLASS_KNOBS].astype(str).drop_duplicates()
    assert len(picks.assign(use_pdl=picks.use_pdl.str.lower()).merge(ran)) == 50

    first = load_dataset(tmp_path / "profile.csv", device="h200", kernel="cutlass").sweeps[0]
    assert first.problem == Gemm(*recorded.loc[0, ["m", "n", "k"]], dtype="bf16", trans_b=True)
    own = rows[(rows.Problem == rows.Problem.iloc[0]) & (rows.cta_n != 64)]
    assert np.nanmin(first.times_us) == pytest.approx(1000 * own.Runtime.min())


def test_cutlass_convs(tmp_path):
    (tmp_path / "conv.csv").write_text(
        "Problem,Provider,OperationKind,Operation,Disposition,Status,conv_kind,n,h,w,c,k,r,s,p,q,g,pad_h,pad_w,stride_h,"
        "stride_w,dilation_h,dilation_w,Activation,Filter,Output,conv_mode,iterator_algorithm,alpha,beta,cta_m,cta_n,"
        "cta_k,Runtime,GFLOPs\n"
        "1,CUTLASS,conv2d,one,passed,success,dgrad,8,56,56,64,128,3,3,28,28,1,1,1,2,2,1,1,f16:nhwc,f16:nhwc,f16:nhwc,"
        "cross,optimized,1,0,256,128,32,,\n"
    )
    dataset = load_dataset(tmp_path / "conv.csv", device="a100", kernel="cutlass")
    sizes = {"in_h": 56, "in_w": 56, "in_channels": 64, "out_channels": 128, "filter_h": 3, "filter_w": 3}
    conv = Conv2d(batch=8, **sizes, pad_h=1, pad_w=1, stride=2, dtype="f16", direction="backward_data")
    assert dataset.sweeps[0].problem == conv
    knobs = {"Operation": "one", "iterator_algorithm": "optimized", "cta_m": 256, "cta_n": 128, "cta_k": 32}
    assert dict(dataset.configs[0]) == knobs


def test_irees_tuner_trains_with_all_its_knobs(cli, recorded, tmp_path):
    rows = recorded[(recorded.num_stages == 3) & (recorded.split_k == 1)]
    knobs = {"knob_tile_m": rows.block_m, "knob_tile_n": rows.block_n, "knob_tile_k": rows.block_k // 16}
    knobs |= {"knob_wg_x": 32 * rows.num_warps, "knob_intrinsic_mn": 16, "knob_subgroup_k": 0}
    is_timed = rows.num_warps < 8
    pd.DataFrame(
        {"candidate_id": rows.index, "knob_M": rows.m, "knob_N": rows.n, "knob_K": rows.k, **knobs}
        | {"to_compile": True, "compile_status": True, "to_benchmark": is_timed, "benchmark_device_id": "hip://0"}
        | {"benchmark_time_us": rows.time_us.where(is_timed), "benchmark_rank_order": rows.time_us.rank()}
    ).to_csv(tmp_path / "tuner.csv", index=False)
    cli("train {} --device gfx1201 --kernel tuner --quick --out {}", tmp_path / "tuner.csv", tmp_path / "a.model")
    assert f"knobs: {', '.join(knobs)};" in cli.stderr
    assert " 0 failed configs" in cli.stderr
    ask = "predict --device gfx1201 --model {} --m 100 --n 3000 --k 2048 --format csv"
    assert f"rank,{','.join(knobs)},source" in cli(ask, tmp_path / "a.model")


@needs_shared
def test_a_real_log_of_irees_tuner():
    (path,) = (SHARED / "iree-tuner").glob("*.csv")
    dataset, rows = load_dataset(path, device="gfx1201", kernel="tuner"), pd.read_csv(path)
    (sweep,), best = dataset.sweeps, rows.loc[rows.benchmark_time_us.idxmin()]
    assert sweep.problem.bmnk == (1, 2048, 1280, 1280)
    assert dict(dataset.configs[sweep.best]) == best.filter(regex="^knob_[a-z]").to_dict()
