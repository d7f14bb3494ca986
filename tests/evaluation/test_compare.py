import shutil

from conftest import DATA


def test_the_gate_judges_each_size_class(cli, small_file):
    assert "PASS" in cli("compare seeds seeds {} --threshold 0 --worst-threshold 0", small_file)
    out = cli("compare seeds iree-default {}", small_file, status=1)
    assert "worst regressions" in out
    assert "FAIL: small" in out
    assert "PASS" in cli("compare seeds iree-default {} --threshold 5000", small_file)
    assert "problems lose over 100%" in cli(
        "compare seeds iree-default {} --threshold 5000 --worst-threshold 100", small_file, status=1
    )


def test_models_say_what_they_trained_on_and_names_stay_text(cli, small_file, model_file, tmp_path):
    out = cli("compare seeds {} {} --format markdown", shutil.copy(model_file, tmp_path / "<b>|x.model"), small_file)
    assert "\\<b\\>\\|x.model" in out
    assert "| size " in out
    assert "B trained on the layers of 120 of these problems" in out
    assert "A trained on" in cli("compare shipped seeds {}", small_file, status=1)


def test_the_two_rdna4_tables_on_h100_convs(cli):
    out = cli(
        "compare iree-rdna4-before-23841 iree-rdna4 {} --worst-threshold 25",
        DATA / "h100-conv2d-repeat.parquet",
        status=1,
    )
    assert "h100 timings of the triton kernel" in out
    assert "did you mean 'iree-rdna4'" in cli(
        "compare seeds iree-rdna {}", DATA / "h100-conv2d-repeat.parquet", status=2
    )
