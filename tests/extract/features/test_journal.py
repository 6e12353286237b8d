from extract.features import journal as journal_module
from extract.features.journal import Journal


def append_entry(journal, key, **values):
    journal.put_entry("table", key, **values)
    journal.flush_entries()


def test_journal_writes_nothing_before_flush(tmp_path):
    journal = Journal(tmp_path)
    journal.put_entry("table", "key")
    journal.read_new_entries()
    assert not list(tmp_path.iterdir())
    journal.flush_entries()
    assert Journal(tmp_path).get_table("table").keys() == {"key"}


def test_journal_keeps_latest_entries_despite_corrupt_lines_and_compaction(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "_MAX_FILE_COUNT", 2)
    reader = Journal(tmp_path)
    writers = [Journal(tmp_path) for _ in range(3)]
    for index, writer in enumerate(writers):
        append_entry(writer, "shared", value=index)
    for path in tmp_path.rglob("*.jsonl"):
        path.write_bytes(b"\0\xff\n[]\n" + path.read_bytes() + b'{"table": "table", "ke')
    reader.read_new_entries()
    Journal(tmp_path).compact_files()
    assert len(list(tmp_path.rglob("*.jsonl"))) == 1
    append_entry(writers[0], "late", value=9)
    assert [entry["key"] for entry in reader.read_new_entries()] == ["late"]
    for journal in (reader, Journal(tmp_path)):
        values = {key: entry["value"] for key, entry in journal.get_table("table").items()}
        assert values == {"shared": 2, "late": 9}


def test_compact_keeps_entries_of_concurrent_writer(tmp_path, monkeypatch):
    writer = Journal(tmp_path)
    append_entry(writer, "before")
    append_entry(Journal(tmp_path), "other")
    compactor = Journal(tmp_path)
    reader = Journal(tmp_path)
    write_text = journal_module.write_text

    def write_after_concurrent_append(path, text):
        monkeypatch.setattr(journal_module, "write_text", write_text)
        append_entry(writer, "during")
        write_text(path, text)

    monkeypatch.setattr(journal_module, "_MAX_FILE_COUNT", 1)
    monkeypatch.setattr(journal_module, "write_text", write_after_concurrent_append)
    compactor.compact_files()
    append_entry(writer, "after")
    assert Journal(tmp_path).get_table("table").keys() == {"before", "other", "during", "after"}
    assert [entry["key"] for entry in reader.read_new_entries()] == ["during", "after"]
    assert len(list(tmp_path.rglob("*.jsonl"))) == 2


def test_compact_skips_files_that_another_process_merged(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "_MAX_FILE_COUNT", 1)
    for key in "abc":
        append_entry(Journal(tmp_path), key)
    journals = [Journal(tmp_path) for _ in range(3)]
    for journal in journals:
        journal.compact_files()
    (path,) = tmp_path.rglob("*.jsonl")
    assert len(path.read_text().splitlines()) == 3
