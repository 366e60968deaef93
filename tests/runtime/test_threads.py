"""`parallel_map_ordered`: result order, errors, barriers and thread lifetimes."""

import itertools
import random
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from helpers import fit_linear, generate_clicks, predict_all

from streamlearn.runtime.threads import parallel_map_ordered

TIMEOUT_SECONDS = 60  # reached only on failure


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_results_are_ordered_and_prefetch_is_bounded(thread_count):
    fetched_items, delays = [], random.Random(0).choices([0, 0, 0.002], k=200)

    def generate_items():
        for n in range(200):
            fetched_items.append(n)
            yield n

    def process_item(n):
        time.sleep(delays[n])
        return n * n

    for n, result in zip(
        range(200), parallel_map_ordered(process_item, generate_items(), thread_count), strict=True
    ):
        assert result == n * n
        assert len(fetched_items) <= n + 1 + 2 * thread_count


@pytest.mark.parametrize("thread_count", [1, 2, 5])
@pytest.mark.parametrize("error_source", ["function", "items", "barrier"])
def test_error_is_raised_after_all_earlier_results(thread_count, error_source):
    def raise_from_seven(n):
        if n >= 7:
            raise ValueError(n)
        return n

    process_item, items = (
        (int, map(raise_from_seven, range(20)))
        if error_source == "items"
        else (raise_from_seven, range(20))
    )
    results = parallel_map_ordered(
        process_item, items, thread_count, is_barrier=lambda n: error_source == "barrier"
    )
    assert list(itertools.islice(results, 7)) == list(range(7))
    with pytest.raises(ValueError, match="7"):
        next(results)


def test_calling_thread_processes_items():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def process_item(_):
        barrier.wait()
        return threading.current_thread()

    assert threading.current_thread() in list(
        parallel_map_ordered(process_item, range(2), thread_count=2)
    )


def test_blocked_source_does_not_delay_finished_results():
    result_consumed = threading.Semaphore(0)

    def generate_items():
        for n in range(20):
            yield n
            assert result_consumed.acquire(timeout=TIMEOUT_SECONDS)

    for n, result in enumerate(parallel_map_ordered(str, generate_items(), thread_count=2)):
        assert result == str(n)
        result_consumed.release()


def test_barrier_item_completes_before_the_next_fetch():
    finished_items = set()

    def generate_items():
        for n in range(30):
            assert n % 10 != 1 or n - 1 in finished_items
            yield n

    def process_item(n):
        time.sleep(0.002)
        finished_items.add(n)

    assert (
        len(
            list(
                parallel_map_ordered(
                    process_item, generate_items(), 3, is_barrier=lambda n: n % 10 == 0
                )
            )
        )
        == 30
    )


def test_threads_exit_when_the_generator_is_closed():
    initial_threads = set(threading.enumerate())
    with closing(parallel_map_ordered(str, itertools.count(), thread_count=3)) as results:
        next(results)
        started_threads = set(threading.enumerate()) - initial_threads
    assert len(started_threads) == 2
    for thread in started_threads:
        thread.join(TIMEOUT_SECONDS)
        assert not thread.is_alive()


def test_rows_from_a_database_cursor_are_read_on_the_callers_thread(small_buffers):
    rows = generate_clicks(12_000)
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.execute("create table clicks (a, b, c, d, y)")
        database.executemany("insert into clicks values (:a, :b, :c, :d, :y)", rows)

        def select_rows():
            return map(dict, database.execute("select * from clicks"))

        model = fit_linear(select_rows(), label="y", threads=2)
        predictions = predict_all(model, select_rows(), threads=2)
    np.testing.assert_array_equal(predictions, predict_all(fit_linear(rows, label="y"), rows))


def test_schema_inference_reads_a_stream_on_the_calling_thread():
    table, reader_threads = pa.Table.from_pylist(generate_clicks(900)), set()

    def generate_batches():
        for batch in table.to_batches(100):
            reader_threads.add(threading.current_thread())
            yield batch

    stream = pa.RecordBatchReader.from_batches(table.schema, generate_batches())
    assert fit_linear(stream, label="y", threads=2).summary["rows"] == 900
    assert reader_threads == {threading.current_thread()}


@pytest.mark.parametrize(("core_count", "expected"), [(3, 3), (8, 8), (64, 16)])
def test_thread_count_grows_while_there_is_a_backlog(core_count, expected, monkeypatch):
    monkeypatch.setattr("streamlearn.runtime.threads.count_cores", lambda: core_count)

    def process_item(_):
        time.sleep(0.005)
        return threading.current_thread()

    assert len(set(parallel_map_ordered(process_item, range(300 * expected)))) == expected
