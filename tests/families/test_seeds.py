import re
from dataclasses import replace

from predictor import Gemm, predict, rank
from predictor.families.seeds.search import fit_seeds
from predictor.families.seeds.table import get_table, table_names


def test_tables_survive_as_files(tmp_path):
    for name in table_names():
        (tmp_path / f"{name}.toml").write_text(get_table(name).to_toml())
        assert get_table(str(tmp_path / f"{name}.toml")) == get_table(name)


def test_fit_seeds_gains_on_held_out_problems(cli, small_file, tmp_path):
    out = cli("fit-seeds {} --start iree-default --out {}", small_file, tmp_path / "fitted.toml")
    assert float(re.search(r"95% interval ([\d.]+)", out)[1]) > 1.1
    problem = Gemm(32, 4096, 4096, trans_b=True)
    assert predict(problem, "h200", heuristic=tmp_path / "fitted.toml") != predict(
        problem, "h200", heuristic="iree-default"
    )


def test_seeds_fit_winners_too(small):
    winners = [sweep.only(sweep.configs == sweep.best) for sweep in small.sweeps[:30]]
    dataset = replace(small, metadata=replace(small.metadata, winners_only=True), sweeps=winners)

    def same_tiles(table):
        picks = (rank(sweep.problem, "h200", top=1, heuristic=table)[0].config for sweep in winners)
        return sum(pick.tile[:2] == small.configs[sweep.best].tile[:2] for pick, sweep in zip(picks, winners))

    assert same_tiles(fit_seeds(dataset, "iree-default")) > same_tiles("iree-default")
