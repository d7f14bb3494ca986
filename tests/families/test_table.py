"""A table of another kernel: real timings of ours, under other names and with knobs of every type."""

import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from predictor import Gemm, InputError, check, load_dataset, load_model, predict, rank, train
from predictor.formats.c.header import c_header

KNOBS = ["mPerBlock", "nPerBlock", "kPerBlock", "waves", "pipeline", "kShare", "isDeep"]
FITS = "mPerBlock * nPerBlock / (64 * waves) <= 32"


@pytest.fixture(scope="module")
def rows(recorded):
    """No tile side along M is a power of two, so Triton's limits would rule out every config."""
    ours = recorded[recorded.block_k.isin([64, 128]) & recorded.num_stages.isin([2, 3, 4]) & (recorded.split_k <= 4)]
    return pd.DataFrame(
        {
            "M": ours.m,
            "N": ours.n,
            "K": ours.k,
            "mPerBlock": ours.block_m * 3 // 2,
            "nPerBlock": ours.block_n,
            "kPerBlock": ours.block_k,
            "waves": ours.num_warps,
            "pipeline": ours.num_stages.map({2: "double", 3: 'tri"ple */', 4: "quad"}),
            "kShare": (1 / ours.split_k).round(2),
            "isDeep": ours.num_stages > 2,
            "time_us": ours.time_us,
        }
    ).dropna()


def loaded(rows, folder, **how):
    rows.to_csv(folder / "times.csv", index=False)
    return load_dataset(folder / "times.csv", device="mi300x", kernel="mine", **how)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("table")


@pytest.fixture(scope="module")
def table(rows, folder):
    return loaded(rows, folder)


@pytest.fixture(scope="module")
def model(table, folder):
    train(table.split()[0], quick=True).save(folder / "mine.model")
    return load_model(folder / "mine.model")


def held_out_efficiency(dataset, model=None):
    training, test = dataset.split()
    model = model or train(training, quick=True)
    picks = [predict(sweep.problem, "mi300x", model=model) for sweep in test.sweeps]
    scores = [test.labels.score(test, sweep, pick.config) for sweep, pick in zip(test.sweeps, picks)]
    return np.exp(np.log(np.nan_to_num(scores, nan=0.3)).mean())


def test_picks_come_back_with_the_tables_names_and_values(rows, model):
    ran = rows[KNOBS].drop_duplicates().to_dict("records")
    picks = rank(Gemm(100, 3000, 2048), "mi300x", model=model, top=10_000)
    assert {pick.source for pick in picks} == {"model"}
    for pick in picks:
        assert dict(pick.config) in ran
        assert [type(pick.config[name]) for name in KNOBS] == [int, int, int, int, str, float, bool]


def test_the_picks_are_good_with_a_tile_and_without(rows, table, model, tmp_path):
    assert held_out_efficiency(table, model) > 0.9
    assert "log_waves" in model.header.features
    nameless = loaded(rows.rename(columns=dict(zip(KNOBS, "pqrstuv"))), tmp_path, knobs=list("pqrstuv"))
    assert not nameless.family.has_tile
    assert held_out_efficiency(nameless) > 0.85


def test_the_log_states_each_role_and_flags_name_them(cli, rows, tmp_path):
    rows.iloc[::5].rename(columns={"mPerBlock": "rows", "nPerBlock": "across"}).to_csv(tmp_path / "t.csv", index=False)
    cli(
        "train {} --device mi300x --kernel mine --tile rows,across --quick --out {}", tmp_path / "t.csv", tmp_path / "m"
    )
    knobs = ", ".join(["rows", "across", *KNOBS[2:]])
    assert f"problem: gemm of M, N, K; knobs: {knobs}; tile: rows x across x kPerBlock; result: time_us" in cli.stderr


@pytest.mark.parametrize(("name", "flops_per_us"), [("tflops", 1e6), ("GFLOP/s", 1e3)])
def test_a_speed_gives_the_same_times(rows, table, tmp_path, name, flops_per_us):
    speeds = 2.0 * rows.M * rows.N * rows.K / rows.time_us / flops_per_us
    dataset = loaded(rows.drop(columns="time_us").assign(**{name: speeds}), tmp_path)
    np.testing.assert_allclose(dataset.to_frame().time_us, table.to_frame().time_us, rtol=1e-5)


def test_further_columns_tell_problems_apart(rows, cli, tmp_path):
    """The second kind has the first's times with the order of `nPerBlock` reversed, so its best is another."""
    other = rows.assign(nPerBlock=4096 // rows.nPerBlock)
    dataset = loaded(pd.concat([rows.assign(experts=8), other.assign(experts=64)]), tmp_path)
    model = train(dataset, quick=True)
    large = {"m": 4096, "n": 4096, "k": 4096}

    def efficiency(sweep, experts):
        pick = predict(sweep.problem.as_dict() | {"experts": experts}, "mi300x", model=model)
        return dataset.labels.score(dataset, sweep, pick.config)

    first_kind = [sweep for sweep in dataset.sweeps if sweep.problem.columns["experts"] == 8]
    own, others = (np.nanmean([efficiency(sweep, experts) for sweep in first_kind]) for experts in (8, 64))
    assert own > others + 0.05
    many = predict(large | {"experts": 64}, "mi300x", model=model).config
    with pytest.raises(InputError, match="needs experts"):
        predict(Gemm(**large), "mi300x", model=model)
    model.save(tmp_path / "m")
    ask = "predict --device mi300x --model {} --m 4096 --n 4096 --k 4096 --column experts=64 --format json"
    (row,) = json.loads(cli(ask, tmp_path / "m"))
    assert {name: row[name] for name in ["experts", *KNOBS]} == {"experts": 64, **many}


@pytest.mark.slow
def test_a_problem_may_be_any_columns(rows, cli, tmp_path):
    own = rows.rename(columns={"M": "queries", "N": "keys", "K": "depth"})
    with pytest.raises(InputError, match="--problem"):
        loaded(own, tmp_path)
    assert held_out_efficiency(loaded(own, tmp_path, problem=["queries", "keys", "depth"])) > 0.85
    how = "{} --device mi300x --kernel mine --problem queries,keys,depth --quick --out {}"
    cli(f"train {how}", tmp_path / "times.csv", tmp_path / "m")
    cli(f"evaluate {how}", tmp_path / "times.csv", tmp_path / "report")
    (tmp_path / "new.csv").write_text("depth,keys,queries\n512,1000,77\n")
    out = cli("predict --device mi300x --model {} --shapes {} --format csv", tmp_path / "m", tmp_path / "new.csv")
    assert out.startswith(f"queries,keys,depth,rank,{','.join(KNOBS)},source\n77,1000,512,1,")


def test_the_fallback_is_the_nearest_problems_best_legal_config(table, model):
    nearest = max(table.split()[0].sweeps, key=lambda sweep: sweep.problem.macs)
    unseen_type = Gemm(*nearest.problem.bmnk[1:], dtype="f32")
    pick = predict(unseen_type, "mi300x", model=model)
    assert (pick.source, pick.config) == ("heuristic", table.configs[nearest.best])
    assert f"the nearest measured problem, {nearest.problem}" in pick.reason
    slower = [table.configs[index] for index in nearest.configs[nearest.times_us.argsort()]]
    legal = next(config for config in slower if config["waves"] != pick.config["waves"])
    assert predict(unseen_type, "mi300x", model=model, where=f"waves != {pick.config['waves']}").config == legal


@given(st.tuples(*[st.integers(1, 2**20)] * 3), st.sampled_from([24, 48, 96]), st.sampled_from(["bf16", "f32"]))
def test_every_pick_ran_and_passes_where(table, model, sizes, most, dtype):
    where = f"mPerBlock <= {most} and pipeline != 'quad'"
    for pick in rank(Gemm(*sizes, dtype=dtype), "mi300x", model=model, where=where):
        assert pick.config in table.index
        assert pick.config["mPerBlock"] <= most
        assert pick.config["pipeline"] != "quad"


def test_a_stored_where_holds_in_predict_and_check(cli, table, folder, tmp_path):
    cli(
        "train {} --device mi300x --kernel mine --quick --where {} --out {}", folder / "times.csv", FITS, tmp_path / "m"
    )
    picks = rank(Gemm(4096, 4096, 4096), "mi300x", model=tmp_path / "m", top=10_000)
    assert all(one.config["mPerBlock"] * one.config["nPerBlock"] <= 2048 * one.config["waves"] for one in picks)
    knobs = " ".join(f"--knob {name}={{}}" for name in KNOBS).replace("={}", "=%s")
    small, large = (knobs % (side, 64, 64, 4, "double", 1, False) for side in (48, 192))
    assert "REJECTED" not in cli(f"check --device mi300x --model {{}} {small}", tmp_path / "m")
    out = cli(f"check --device mi300x --model {{}} {large}", tmp_path / "m", status=1)
    assert f"REJECTED  where: needs mPerBlock=192, nPerBlock=64, waves=4; the limit is {FITS}" in out


def test_a_config_that_never_ran_is_never_returned(cli, table, model, folder, tmp_path):
    problem = Gemm(512, 4096, 4096)
    first, second = (dict(pick.config) for pick in rank(problem, "mi300x", model=model, top=2))
    stranger = first | {"waves": 3}
    assert [one.name for one in check(problem, stranger, "mi300x", model=model) if not one.passed] == [
        "the model's data"
    ]
    pd.DataFrame([stranger, second, first]).to_csv(tmp_path / "list.csv", index=False)
    ask = "predict --device mi300x --model {} --m 512 --n 4096 --k 4096 --candidates {} --top 3 --format csv"
    out = pd.read_csv(io.StringIO(cli(ask, folder / "mine.model", tmp_path / "list.csv")))
    assert out[KNOBS].to_dict("records") == [first, second]


@pytest.fixture(scope="module")
def own_picks(rows, folder):
    """A heuristic that always says the same, and what it reaches on each problem."""
    same = rows.query("mPerBlock == 96 and nPerBlock == 64 and kPerBlock == 64 and waves == 4 and kShare == 1")
    same = same[same.pipeline == "quad"].drop_duplicates(["M", "N", "K"])
    same.drop(columns="time_us").to_csv(folder / "picks.csv", index=False)
    return (rows.groupby(["M", "N", "K"]).time_us.min() / same.set_index(["M", "N", "K"]).time_us).dropna()


def test_evaluate_leads_with_the_users_baseline(cli, model, own_picks, folder, tmp_path):
    line = "evaluate {} --device mi300x --model {} --baseline {} --out {}"
    out = cli(line, folder / "times.csv", folder / "mine.model", folder / "picks.csv", tmp_path)
    (result,) = json.loads((tmp_path / "metrics.json").read_text())["results"]
    theirs = result["pickers"][result["lead_baseline"]]
    assert theirs["mean"] == pytest.approx(np.exp(np.log(own_picks).mean()), rel=1e-4)
    assert f"{theirs['model_gain']['mean']:.3f} times as fast as those of your baseline" in out.splitlines()[2]


def test_compare_takes_it_too(cli, model, own_picks, folder):
    files = folder / "mine.model", folder / "times.csv", folder / "picks.csv"
    assert "PASS" in cli("compare {} {} --baseline {} --device mi300x --kernel mine", *files)
    assert "FAIL" in cli("compare {} {} {} --device mi300x --kernel mine", files[0], files[2], files[1], status=1)


def compiled_output(header, calls, folder):
    """Each call's config, printed by a C program."""
    show = 'printf("%d|%d|%d|%d|%s|%g|%d\\n", ' + ", ".join(f"c->{name}" for name in KNOBS) + ");"
    body = "".join(f"c = {call}; {show}\n" for call in calls)
    (folder / "main.c").write_text(f"#include <stdio.h>\n{header}\nint main(void) {{ const tp_config *c;\n{body} }}\n")
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", folder / "main.c", "-o", folder / "main"], check=True)
    out = subprocess.run([folder / "main"], capture_output=True, text=True, check=True).stdout
    kinds = (int, int, int, int, str, float, lambda text: text == "1")
    return [{name: kind(cell) for name, kind, cell in zip(KNOBS, kinds, line.split("|"))} for line in out.splitlines()]


@pytest.mark.parametrize("problem", [None, ["a", "b", "c"]])
def test_the_c_header_answers_in_the_tables_names(rows, tmp_path, problem):
    dataset = loaded(rows.rename(columns=dict(zip("MNK", problem or "MNK"))), tmp_path, problem=problem)
    header = c_header([train(dataset, quick=True)], dataset.sweeps[0].device, scale=0.5, where="waves > 2")
    sizes = [list(sweep.problem.sizes.values())[-3:] for sweep in dataset.sweeps]
    calls = [("tp_pick(%d, %d, %d)" if problem else "tp_gemm(TP_BF16, 1, %d, %d, %d, 0, 0)") % (*one,) for one in sizes]
    picks = compiled_output(header, calls, tmp_path)
    assert {pick["waves"] for pick in picks} == {4, 8}
    assert 'tri"ple */' in {pick["pipeline"] for pick in picks}
    scores = [
        dataset.labels.score(dataset, one, dataset.family.config(pick)) for one, pick in zip(dataset.sweeps, picks)
    ]
    assert np.nan_to_num(scores).mean() > 0.85


def test_a_deliberate_gap_is_learnt(recorded, tmp_path):
    """Our sweeps leave out split-K where it is pointless, by a rule that a user's table does not state."""
    recorded.drop(columns=["device", "origin"], errors="ignore").to_parquet(tmp_path / "times.parquet")
    training, test = load_dataset(tmp_path / "times.parquet", device="h200", kernel="mine").split()
    model = train(training, quick=True)
    picks = [predict(sweep.problem, "h200", model=model).config for sweep in test.sweeps]
    assert not np.isnan([test.labels.score(test, sweep, pick) for sweep, pick in zip(test.sweeps, picks)]).any()


def test_numbers_with_exponents_and_a_column_of_remarks_change_nothing(rows, tmp_path):
    few = rows.head(50)
    saved = few.assign(**{name: few[name].map("{:.2E}".format) for name in ("nPerBlock", "kShare")})
    saved["Remarks"] = np.where(few.waves == 4, "looks odd", "")
    assert list(map(dict, loaded(saved, tmp_path).configs)) == list(map(dict, loaded(few, tmp_path).configs))
