import pytest

from predictor import Config, Gemm, InputError, check, get_device, predict
from predictor.family import get_family


@pytest.mark.parametrize(
    ("block_m", "block_n", "buffers", "compiled_bytes"),
    [(32, 32, 2, 34784), (128, 128, 2, 139232), (128, 128, 4, 278496), (256, 128, 3, 313312), (256, 256, 3, 417760)],
)
def test_lds_as_the_compiler_reported_it(block_m, block_n, buffers, compiled_bytes):
    problem, config = Gemm(64, 64, 64, trans_b=True), Config(block_m, block_n, 128, 4, buffers)
    assert get_family("gluon").shared_bytes(problem.signature, config, get_device("gfx1250")) == compiled_bytes
    assert all(one.passed for one in check(problem, config, "gfx1250", kernel="gluon")) == (compiled_bytes <= 327680)


def test_small_tiles_need_more_buffers_to_hide_a_load():
    small, large, shallow = (
        predict(Gemm(*sizes, trans_b=True), "gfx1250", kernel="gluon")
        for sizes in [(512, 512, 8192), (16384, 16384, 8192), (512, 512, 128)]
    )
    assert (small.source, small.reason) == ("heuristic", "no gluon gemm model for gfx1250")
    assert small.config == Config(32, 32, 128, 4, 4)
    assert large.config.block_m * large.config.block_n >= 128 * 256
    assert large.config.num_stages < 4
    assert shallow.config.num_stages == 2


def test_check_shows_the_overlap_and_the_rules(cli):
    out = cli("check --device gfx1250 --kernel gluon --block-m 128 --block-n 128 --block-k 64 --num-stages 3", status=1)
    assert "REJECTED  tile shape" in out
    assert "hidden behind 2 iterations" in out
    with pytest.raises(InputError, match="gfx1250 only"):
        predict(Gemm(64, 64, 64), "h100", kernel="gluon")
