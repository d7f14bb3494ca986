"""Backward convs, and strides and dilations that differ by axis, from flags and files to the output."""

import csv
from dataclasses import replace
from itertools import product

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from predictor import Conv2d, InputError, load_dataset, predict
from predictor.data.storage import save_dataset
from predictor.formats.shapes import read_shapes
from predictor.problem import DIRECTIONS, Axis

CONV = Conv2d(batch=8, in_h=56, in_w=28, in_channels=64, out_channels=128, filter_h=3, filter_w=3, pad_h=1, pad_w=1)
HEADER, SIZES = "batch,in_h,in_w,in_channels,out_channels,filter_h,filter_w,pad_h,pad_w", "8,56,28,64,128,3,3,1,1"
FLAGS = " ".join(f"--{name.replace('_', '-')} {size}" for name, size in zip(HEADER.split(","), SIZES.split(",")))


def test_the_gemm_of_each_direction():
    pixels = 8 * 56 * 28
    views = [replace(CONV, direction=direction).bmnk for direction in DIRECTIONS]
    assert views == [(1, pixels, 128, 576), (1, pixels, 64, 1152), (1, 128, 576, pixels)]
    assert replace(CONV, stride=2, direction="backward_data").bmnk == (4, 8 * 29 * 15, 64, 4 * 128)
    assert {replace(CONV, direction=direction).layer for direction in DIRECTIONS} == {CONV.layer}


@given(st.builds(Axis, st.integers(13, 40), st.integers(1, 5), st.integers(1, 4), st.integers(0, 3), st.integers(1, 3)))
def test_the_gemms_of_backward_data_cover_its_work(axis):
    count, pixels, taps = axis.backward_phases()
    # A tap always lands on the same remainder of the stride, and each remainder is one GEMM.
    remainders = [tap * axis.dilation % axis.stride for tap in range(axis.taps)]
    assert (count, taps) == (len(set(remainders)), max(map(remainders.count, remainders)))
    touched = {out * axis.stride + tap * axis.dilation for out, tap in product(range(axis.out_size), range(axis.taps))}
    inside = [place % axis.stride for place in touched if 0 <= place - axis.pad < axis.size]
    assert pixels >= max(map(inside.count, inside))


def test_an_equal_pair_is_one_number():
    assert replace(CONV, stride=(2, 2), dilation=[1, 1]) == replace(CONV, stride=2)
    uneven = replace(CONV, stride=[2, 1], dilation=(1, 3))
    assert (uneven.stride, uneven.out_h, uneven.out_w) == ((2, 1), 28, 24)
    assert "stride 2,1 dilation 1,3" in str(uneven)
    with pytest.raises(InputError, match="one for the height and one for the width"):
        replace(CONV, stride=(1, 1, 1))


@pytest.mark.parametrize("kernel", ["triton", "triton-tma", "auto"])
def test_a_kernel_says_what_it_cannot_run(kernel):
    with pytest.raises(InputError, match=f"the {kernel} kernel (does not run backward_data|.* takes forward)"):
        predict(replace(CONV, direction="backward_data"), "h100", kernel=kernel)
    with pytest.raises(InputError, match=r"differs by axis|for both axes"):
        predict(replace(CONV, stride=(2, 1)), "h100", kernel=kernel)


def test_the_output_has_the_columns_that_its_problems_need(cli, tmp_path):
    line, path = "predict --device mi300x --kernel iree --format csv ", tmp_path / "shapes.csv"
    (plain,) = csv.DictReader(cli(line + FLAGS).splitlines())
    assert (plain["stride"], plain.keys() & {"direction", "stride_h"}) == ("1", set())
    (flagged,) = csv.DictReader(cli(f"{line}{FLAGS} --direction backward_data --stride-h 2 --stride-w 1").splitlines())

    path.write_text(f"{HEADER},Direction,stride_h,stride_w\n{SIZES},fwd,1,1\n{SIZES},Backward Data,2,1\n")
    problems = read_shapes(path)
    assert problems == [CONV, replace(CONV, direction="backward_data", stride=(2, 1))]
    path.write_text(cli(line + "--shapes {}", path))
    first, second = csv.DictReader(path.read_text().splitlines())
    assert (first["direction"], first["stride_w"], second) == ("forward", "1", flagged)
    assert read_shapes(path) == problems


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("direction", "backward", "unknown direction 'backward'"),
        ("stride_h", "2", "give both stride_h and stride_w"),
        ("stride,stride_h,stride_w", "2,2,1", "stride is 2, but"),
    ],
)
def test_an_ambiguous_row_is_refused(tmp_path, columns, cells, message):
    (tmp_path / "shapes.csv").write_text(f"{HEADER},{columns}\n{SIZES},{cells}\n")
    with pytest.raises(InputError, match=f"line 2: {message}"):
        read_shapes(tmp_path / "shapes.csv")


def test_a_stored_knob_may_be_called_direction(small, tmp_path):
    configs = [replace(config, knobs={"DIRECTION": 1, "stride_h": 2}) for config in small.configs]
    own = replace(small, metadata=replace(small.metadata, kernel="mine"), configs=configs, sweeps=small.sweeps[:2])
    save_dataset(own, tmp_path / "a.parquet")
    assert load_dataset(tmp_path / "a.parquet").configs[0].knobs == {"DIRECTION": 1, "stride_h": 2}


def test_a_knob_may_not_take_a_column_that_the_problems_need(tmp_path):
    dataset = load_dataset(ROOT / "tests" / "stored" / "format-3.parquet")
    configs = [replace(config, knobs={"DIRECTION": 1}) for config in dataset.configs]
    with pytest.raises(InputError, match="the knob DIRECTION has the name"):
        save_dataset(replace(dataset, configs=configs), tmp_path / "a.parquet")
