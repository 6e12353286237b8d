import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from extract.common import worker_pool
from extract.common.errors import CommandError
from extract.common.worker_pool import WorkerPool
from tests.extract.common import worker_calls


@pytest.fixture
def pool():
    with closing(WorkerPool("worker")) as pool:
        yield pool


def test_barrier_waits_for_consumer_without_timeout(pool, tmp_path, monkeypatch):
    path = tmp_path / "state.txt"
    path.write_text("unhandled")
    items = pool.run_calls([("tag", partial(worker_calls.read_after_barrier, path))], 1)
    assert next(items) == ("tag", "before")
    monkeypatch.setattr(worker_pool, "IDLE_TIMEOUT_SECONDS", 2)
    time.sleep(2.5)
    path.write_text("handled")
    assert list(items) == [("tag", "handled")]


def test_abandoned_run_ends_worker_that_waits_at_barrier(pool, tmp_path):
    items = pool.run_calls([("tag", partial(worker_calls.read_after_barrier, tmp_path))], 1)
    next(items)
    process = pool.get_first_worker().start_process()
    items.close()
    assert process.poll() is not None


def test_disable_timeout_allows_idle_call(monkeypatch):
    monkeypatch.setattr(worker_pool, "IDLE_TIMEOUT_SECONDS", 1)
    with closing(WorkerPool("worker", disable_timeout=True)) as pool:
        *_, last_item = pool.run_calls([("tag", partial(worker_calls.sleep_between_items, 1.5))], 1)
    assert last_item == ("tag", "done")


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGUSR2"])
def test_worker_ignores_scheduler_signal(pool, signal_name):
    items = pool.run_calls([("tag", partial(worker_calls.sleep_between_items, 0.5))], 1)
    _, process_id = next(items)
    os.kill(process_id, getattr(signal, signal_name))
    assert list(items) == [("tag", "done")]


def test_close_from_another_thread_ends_run_without_errors(pool):
    items = pool.run_calls([("tag", partial(worker_calls.sleep_between_items, 20))] * 3, 2)
    process_ids = [next(items)[1] for _ in range(2)]
    with ThreadPoolExecutor(1) as executor:
        remaining_items = executor.submit(list, items)
        pool.close()
    assert remaining_items.result() == []
    for process_id in process_ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


def test_close_before_first_item_cancels_run_and_leaves_pool_usable(pool):
    calls = [("tag", partial(worker_calls.sleep_between_items, 0))]
    items = pool.run_calls(calls, 1)
    pool.close()
    assert list(items) == []
    assert len(list(pool.run_calls(calls, 1))) == 2


def test_run_raises_errors_other_than_yielded_errors(pool):
    calls = [("tag", worker_calls.raise_command_error)]
    ((_, error),) = pool.run_calls(calls, 1, yielded_errors=Exception)
    assert isinstance(error, CommandError)
    with pytest.raises(CommandError, match="invalid option"):
        list(pool.run_calls(calls, 1))


def test_transforms_are_reused_only_within_a_worker(pool):
    items = pool.run_calls([("tag", worker_calls.count_transform_uses)] * 2, 1)
    assert [use_count for _, use_count in items] == [1, 2]
    assert [next(worker_calls.count_transform_uses()) for _ in range(2)] == [1, 1]
