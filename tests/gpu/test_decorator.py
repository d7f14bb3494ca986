import json

import pytest
from gpu_support import PLACE, assert_close, needs_gpu, random, torch

# isort: split
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

from predictor import Config, Gemm, InputError, check, load_model, rank
from predictor.data.storage import load_dataset
from predictor.gpu import autotune

TILE = ("BM", "BN", "BK")


@triton.jit
def add_product(a, b, out, M, N, K, b_row, b_column, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    where, inside = out + rows[:, None] * N + columns, (rows[:, None] < M) & (columns < N)
    total = tl.load(where, mask=inside)
    for start in range(0, K, BK):
        depth = start + tl.arange(0, BK)
        lhs = tl.load(a + rows[:, None] * K + depth, mask=(rows[:, None] < M) & (depth < K), other=0.0)
        rhs = tl.load(
            b + depth[:, None] * b_row + columns * b_column, mask=(depth[:, None] < K) & (columns < N), other=0.0
        )
        total = tl.dot(lhs, rhs, total)
    tl.store(where, total, mask=inside)


def run_for_real(start, **options):
    kernel = autotune(tile=TILE, **options)(add_product)
    a, b, out = random(40, 96), random(64, 96).T, torch.full((40, 64), start, device=PLACE)
    kernel[lambda meta: (triton.cdiv(40, meta["BM"]), triton.cdiv(64, meta["BN"]))](a, b, out, 40, 64, 96, *b.stride())
    return out, a.double() @ b.double()


def twice(launch):
    launch()
    launch()
    return 1.0


TIMED = {"top_k": 3} | ({"do_bench": twice} if PLACE == "cpu" else {})


@pytest.mark.parametrize(
    ("options", "kept"), [({}, 5), (TIMED | {"restore_value": ["out"]}, 5), (TIMED | {"reset_to_zero": ["out"]}, 0)]
)
def test_timing_leaves_no_trace_in_the_output(options, kept):
    out, product = run_for_real(5.0, **options)
    assert_close(out, product + kept)


@needs_gpu
def test_nothing_is_timed_during_a_capture():
    run_for_real(0.0)
    kernel, graph = autotune(tile=TILE, top_k=3)(add_product), torch.cuda.CUDAGraph()
    a, b, out = random(40, 96), random(64, 96).T, torch.zeros(40, 64, device=PLACE)
    with torch.cuda.graph(graph):
        kernel[lambda meta: (triton.cdiv(40, meta["BM"]), triton.cdiv(64, meta["BN"]))](a, b, out, 40, 64, 96, 1, 96)
    graph.replay()
    assert_close(out, a.double() @ b.double())
    assert not kernel.cache


class Replayed:
    """Stands for a compiled kernel, and answers `do_bench` from real timings."""

    __name__ = "mine"
    arg_names = ("a", "b", "M", "N", "K", *TILE, "GROUP_SIZE_M")

    def __init__(self, dataset, refuse=()):
        self.dataset, self.refuse, self.launched = dataset, refuse, []

    def run(self, *args, BM, BN, BK, num_warps, num_stages, GROUP_SIZE_M=None, **_):
        config = Config(BM, BN, BK, num_warps, num_stages)
        if config in self.refuse:
            raise OutOfResources(2, 1, "shared memory")
        self.launched.append((config, GROUP_SIZE_M))

    def do_bench(self, launch):
        launch()
        efficiency = self.sweep.efficiency_of(self.dataset.index.get(self.launched[-1][0], -1))
        return self.sweep.times_us.min() / efficiency / 1000

    def call(self, kernel, sweep):
        self.sweep, (_, m, n, k) = sweep, sweep.problem.bmnk
        a, b = (torch.empty(rows, k, dtype=torch.bfloat16, device="meta") for rows in (m, n))
        kernel[(1,)](a, b.T, m, N=n, K=k)
        return self.launched[-1][0]

    def decorated(self, **options):
        return autotune(tile=TILE, device="h200", do_bench=self.do_bench, **options)(self)


def leaders(sweep, top):
    return [pick.config for pick in rank(sweep.problem, "h200", top=top, split_k=False)]


def test_it_borrows_without_split_k_and_says_so_once(small, caplog):
    fake = Replayed(small)
    kernel = fake.decorated()
    assert [fake.call(kernel, sweep) for sweep in small.sweeps] == [leaders(sweep, 1)[0] for sweep in small.sweeps]
    assert len(fake.launched) == len(small.sweeps)
    assert caplog.text.count("borrows the triton kernel's, without split-K") == 1


def test_a_budget_bounds_the_compiles(small):
    fake = Replayed(small)
    kernel = fake.decorated(max_configs=3, top_k=2)
    for sweep in small.sweeps:
        fake.call(kernel, sweep)
    assert len(set(fake.launched)) == 3


def test_top_k_keeps_the_fastest_and_remembers_it(small):
    for sweep in small.sweeps[:10]:
        fake = Replayed(small)
        kernel = fake.decorated(top_k=4)
        fastest = max(leaders(sweep, 4), key=lambda config: sweep.efficiency_of(small.index[config]))
        assert fake.call(kernel, sweep) == fake.call(kernel, sweep) == fastest
        assert len(fake.launched) == 4 + 2


@pytest.mark.parametrize("top_k", [1, 2])
def test_a_refused_config_gives_way_to_the_next(small, top_k):
    first, second, third = leaders(small.sweeps[0], 3)
    fake = Replayed(small, refuse=[first, second])
    assert fake.call(fake.decorated(top_k=top_k), small.sweeps[0]) == third


def test_it_is_held_to_the_users_configs_and_the_limits(small):
    hooked = []
    fits = triton.Config({"BM": 16, "BN": 16, "BK": 16, "GROUP_SIZE_M": 4, "ACT": "relu"}, 2, 2, pre_hook=hooked.append)
    too_large = triton.Config({"BM": 128, "BN": 256, "BK": 128, "GROUP_SIZE_M": 8, "ACT": "relu"}, 8, 3)
    fake = Replayed(small)
    kernel = fake.decorated(configs=[too_large, fits])
    fake.call(kernel, max(small.sweeps, key=lambda sweep: sweep.times_us.min()))
    assert (kernel.best_config, fake.launched[-1][1], len(hooked)) == (fits, 4, 1)


def test_a_recording_trains_a_model_of_its_own(small, cli, tmp_path, caplog):
    fake, data, model = Replayed(small), tmp_path / "mine.parquet", tmp_path / "mine.model"
    kernel = fake.decorated(top_k=6, knobs={"GROUP_SIZE_M": (8, 1)}, record=data)
    for sweep in small.sweeps[:30]:
        fake.call(kernel, sweep)
    assert [len(sweep.configs) for sweep in load_dataset(data).sweeps] == [12] * 30
    cli("train {} --quick --out {}", data, model)
    assert (load_model(model).header.kernel, load_model(model).header.knobs) == ("mine", ["GROUP_SIZE_M"])
    caplog.clear()
    config = fake.call(fake.decorated(model=model), small.sweeps[3])
    assert fake.launched[-1][1] in (1, 8)
    assert all(one.passed for one in check(small.sweeps[3].problem, config, "h200"))
    assert "borrows" not in caplog.text


def test_a_misnamed_argument_fails_at_decoration():
    with pytest.raises(InputError, match="add_product has no argument BLOCK_M"):
        autotune()(add_product)


def test_import_triton_cache(cli, tmp_path):
    def entry(block_m, timing):
        config = triton.Config(
            {"BLOCK_SIZE_M": block_m, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}, 4, 3
        )
        return [vars(config), timing]

    timings = [entry(64, [0.012, 0.011, 0.013]), entry(256, [float("inf")] * 3)]
    for folder, text in {
        "a": json.dumps({"key": [512, 8, 1024, *["torch.float16"] * 3], "configs_timings": timings}),
        "b": "{",
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mm.autotune.json").write_text(text)
    cli("import triton-cache {} --device h100 --key K,M,N --trans-b --out {}", tmp_path, tmp_path / "mm.parquet")
    assert "b/mm.autotune.json is truncated" in cli.stderr
    assert "1 timings, 1 failed" in cli.stderr
    dataset = load_dataset(tmp_path / "mm.parquet")
    assert dataset.sweeps[0].problem == Gemm(8, 1024, 512, dtype="f16", trans_b=True)
    assert (dataset.configs[0], dataset.sweeps[0].times_us[0]) == (
        Config(64, 64, 32, 4, 3, knobs={"GROUP_SIZE_M": 8}),
        12,
    )
    line = "import triton-cache {} --device h100 --key M,N,K,X --out {}"
    assert "--key names 4" in cli(line, tmp_path / "a" / "mm.autotune.json", tmp_path / "x.parquet", status=2)
