import json
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_promises import STORED

from predictor import InputError, load_dataset
from predictor.data import recording
from predictor.data.journal import Entry, journal_of
from predictor.data.recording import Recorder
from predictor.data.storage import save_dataset


def entries(dataset):
    for sweep in dataset.sweeps:
        configs = [dataset.configs[index] for index in sweep.configs[:5]]
        yield Entry(dataset.metadata, sweep.device, sweep.problem, configs, sweep.times_us[:5].tolist())


def test_between_folds_the_file_is_not_rewritten_and_no_row_is_missing(small, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "FOLD_PAUSE", 1e9)
    recorder, contents = Recorder(path := tmp_path / "mine.parquet", small.metadata), set()
    for entry in entries(small):
        recorder.add(entry)
        contents.add(path.read_bytes())
    before = load_dataset(path).to_frame()
    assert (len(contents), len(before)) == (1, 5 * len(small.sweeps))
    recorder.fold()
    assert load_dataset(path).to_frame().equals(before)
    assert not journal_of(path).exists()


def test_a_stored_journal_opens_and_a_damaged_one_is_named(tmp_path):
    shutil.copy(STORED / "format-2.parquet", path := tmp_path / "mine.parquet")
    journal_of(path).mkdir()
    entry = shutil.copy(STORED / "journal-entry.json", journal_of(path))
    times_us = json.loads((STORED / "journal-entry.json").read_text())["times_us"]
    assert sorted(load_dataset(path).sweeps[-1].times_us) == pytest.approx(sorted(times_us))
    with open(entry, "r+") as file:
        file.truncate(100)
    with pytest.raises(InputError, match=r"journal-entry\.json is damaged"):
        load_dataset(path)


def with_a_journal(small, path):
    recorder = Recorder(path, small.metadata)
    for entry in list(entries(small))[:3]:
        recorder.add(entry)
        recorder._next_fold = math.inf
    return recorder


def test_the_journal_of_format_2_opens_with_its_dataset():
    assert len(load_dataset(STORED / "journal-2.parquet").sweeps) == 3


def test_any_changed_digit_of_a_journal_shows(small, tmp_path):
    with_a_journal(small, path := tmp_path / "mine.parquet")
    entry = next(journal_of(path).iterdir())
    text = entry.read_text()
    for digit in list(re.finditer(r"[1-8]", text))[::7]:
        entry.write_text(f"{text[: digit.start()]}9{text[digit.end() :]}")
        try:
            opened = load_dataset(path)
        except InputError:
            continue
        assert json.loads(entry.read_text()) == json.loads(text), opened  # a digit past a float's precision


@pytest.mark.parametrize("is_the_same_run", [False, True])
def test_a_deleted_dataset_does_not_come_back(small, tmp_path, is_the_same_run):
    recorder = with_a_journal(small, path := tmp_path / "mine.parquet")
    path.unlink()
    (recorder if is_the_same_run else Recorder(path, small.metadata)).add(last := list(entries(small))[-1])
    assert [sweep.problem for sweep in load_dataset(path).sweeps] == [last.problem]
    assert len(list((tmp_path / "mine.parquet.old-journal").iterdir())) == 2


def test_a_journal_does_not_join_the_file_that_replaced_its_dataset(small, tmp_path):
    with_a_journal(small, path := tmp_path / "mine.parquet")
    save_dataset(small.subset(small.sweeps[-1:]), path)
    assert len(load_dataset(path).sweeps) == 1


def test_two_recorders_lose_nothing_when_one_writes_through_a_link(small, tmp_path):
    (link := tmp_path / "link.parquet").symlink_to(real := tmp_path / "real.parquet")

    def record(path, its_entries):
        recorder = Recorder(path, small.metadata)
        for place, entry in enumerate(its_entries):
            recorder.fold(entry) if place % 4 == 0 else recorder.add(entry)

    every = list(entries(small))
    with ThreadPoolExecutor() as pool:
        list(pool.map(record, (real, link), (every[:60], every[60:])))
    assert len(load_dataset(real).sweeps) == len(load_dataset(link).sweeps) == 120
