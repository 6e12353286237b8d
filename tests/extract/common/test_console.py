import logging
import sys

import pytest

from extract.common import console


def run_task_with_warning():
    console.configure_logging()
    with console.create_progress_bar("Extracting", 2, "videos") as progress_bar:
        progress_bar.update()
        logging.getLogger("extract").warning("damaged frame")
        progress_bar.update()


def test_progress_bar_writes_whole_lines_without_terminal(capsys, monkeypatch):
    monkeypatch.delenv(console.NO_PROGRESS_VARIABLE, raising=False)
    monkeypatch.setattr(console, "_LOG_INTERVAL_SECONDS", 0)
    run_task_with_warning()
    output = capsys.readouterr().err
    assert not {"\r", "\x1b"} & set(output)
    lines = [line.partition(",")[0] for line in output.splitlines()]
    assert lines[1:4] == ["Extracting  50%", "Warning: damaged frame", "Extracting 100%"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_no_progress_variable_hides_bar_but_not_messages(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv(console.NO_PROGRESS_VARIABLE, "1")
    monkeypatch.setattr(console, "_LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    run_task_with_warning()
    assert capsys.readouterr().err == "Warning: damaged frame\n"
    assert console.create_progress_bar("Extracting", 2, "videos").disable
