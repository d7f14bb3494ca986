import json
import shutil

import pytest
from test_promises import STORED

from predictor import InputError, load_dataset
from predictor.data import recording
from predictor.data.journal import Entry, journal_of
from predictor.data.recording import Recorder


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
