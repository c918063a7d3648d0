"""Decoding and encoding overlap with the model, in bounded memory."""

import threading
import weakref

import numpy as np
import pytest

import cdsr
from cdsr.inference import batch
from cdsr.inference.batch import BatchTask
from tests.batch.helpers import make_task, read_files, run_job, write_gray_image

TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def write_sources(use_temporary_directory):
    for index in range(12):
        write_gray_image(f"in/{index:02}.png", index)


def test_the_next_source_is_decoded_and_the_last_result_encoded_while_the_model_runs(monkeypatch):
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def wait_for_other_stages(function, name):
        def wrapper(path, *arguments):
            if path.name == name:
                barrier.wait()
            return function(path, *arguments)

        return wrapper

    def apply(pixels):
        if pixels.max() == 1:
            barrier.wait()
        return pixels

    monkeypatch.setattr(batch, "write_image", wait_for_other_stages(batch.write_image, "00.png"))
    monkeypatch.setattr(batch, "read_image", wait_for_other_stages(batch.read_image, "02.png"))
    results = run_job(make_task(apply))
    assert [(result.target.name, result.written) for result in results] == [(f"{i:02}.png", True) for i in range(12)]


def test_large_images_are_processed_one_at_a_time(monkeypatch):
    monkeypatch.setattr(batch, "MAX_PREFETCH_PIXELS", 63)
    monkeypatch.setattr(batch, "MAX_QUEUED_BYTES", 63)
    decoded = []
    original = batch.read_image
    monkeypatch.setattr(batch, "read_image", lambda path: decoded.append(path) or original(path))

    def apply(pixels):
        assert len(decoded) == pixels.max() + 1 and len(read_files("out")) == pixels.max()
        return pixels

    assert all(result.written for result in run_job(make_task(apply)))


def test_a_failed_image_is_released_and_the_rest_finish():
    references = []

    def apply(pixels):
        references.append(weakref.ref(pixels))
        if pixels.max() % 2:
            raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.")
        return pixels.copy()

    results = run_job(make_task(apply))
    assert [result.written for result in results] == [True, False] * 6
    assert str(results[1].error).endswith("01.png: out of memory") and all(get() is None for get in references)


def test_resuming_and_refusing_an_output_size_decode_no_image(monkeypatch):
    run_job(make_task())
    decoded = []
    original = batch.read_image
    monkeypatch.setattr(batch, "read_image", lambda path: decoded.append(path.parent.name) or original(path))

    def refuse_size(height, width):
        raise cdsr.CdsrError(f"{width}×{height} is too large")

    assert not any(result.written or result.error for result in run_job(make_task()))
    assert all(".png: 8×8 is too large" in str(result.error) for result in run_job(BatchTask(np.copy, refuse_size, "")))
    assert not decoded
