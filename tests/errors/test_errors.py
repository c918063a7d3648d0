"""Failed allocations are recognised on every device and operating system."""

import errno

import numpy as np
import pytest
import torch

from cdsr.errors import CdsrError, is_out_of_memory


@pytest.mark.parametrize(
    "message",
    [
        "[enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to",
        "[enforce fail at alloc_cpu.cpp:121] data. DefaultCPUAllocator: not enough memory: you tried to allocate 8",
        "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 GB, max allowed: 9.07 GB)",
        "Invalid buffer size: 14.06 GB",
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "std::bad_alloc",
        "bad allocation",
    ],
)
def test_allocator_messages_are_recognised(message):
    assert is_out_of_memory(RuntimeError(message))


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_a_real_failed_allocation_is_recognised(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as raised:
        allocate(2**58)
    assert is_out_of_memory(raised.value)


def test_the_exception_type_decides_before_the_message():
    assert is_out_of_memory(torch.OutOfMemoryError()) and is_out_of_memory(OSError(errno.ENOMEM, "mmap"))
    assert not is_out_of_memory(RuntimeError("shape mismatch"))
    assert not is_out_of_memory(CdsrError("cannot read out of memory.png"))
    assert not is_out_of_memory(OSError(errno.ENOENT, "No such file", "out of memory.png"))
