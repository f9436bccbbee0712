"""Choosing the device, and the settings that make it quick."""

import ctypes
import logging
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from legonet.core.errors import InputError
from legonet.core.limits import free_memory_bytes, usable_cores
from legonet.nn.short_maps import guard_short_maps

log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MIB = 1 << 20


def choose_device(name: str = "auto") -> torch.device:
    """Take the named device, or else CUDA, Apple's MPS or the CPU, in that order."""
    if name.lower() == "auto":
        if torch.cuda.is_available() or torch.backends.mps.is_available():
            return torch.device("cuda" if torch.cuda.is_available() else "mps")
        if shutil.which("nvidia-smi"):
            log.warning(f"This machine seems to have an NVIDIA GPU, but {_why_no_cuda()} Using the CPU.")
        return torch.device("cpu")
    kind, _, index = name.lower().partition(":")
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if kind not in counts or not (index or "0").isdecimal():
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= counts[kind]:
        cause = _why_no_cuda() if kind == "cuda" and not counts[kind] else "this machine has no such device."
        raise InputError(f"--device {name} cannot be used: {cause} Leave --device out to use what is there.")
    return torch.device(name.lower())


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "this PyTorch was built without CUDA; the README says how to install one with it."
    return f"PyTorch cannot reach it; check that the driver supports CUDA {torch.version.cuda}."


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return "an Apple GPU" if device.type == "mps" else f"{threads} CPU core{'s' * (threads > 1)}"


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return free_memory_bytes()
    torch.cuda.empty_cache()  # What an earlier run left in torch's cache is free to us.
    return torch.cuda.mem_get_info(device)[0]


def is_out_of_memory(error: BaseException) -> bool:
    # torch has an error type for this on CUDA only.
    said = any(words in str(error) for words in ("DefaultCPUAllocator", "out of memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def native_precision(device: torch.device) -> str:
    """bf16 where the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        instructions = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        if instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return "bf16"
    return "float32"


def faster_precision(device: torch.device) -> str:
    """Time a convolution both ways, since some processors' bf16 instructions are no gain."""
    if native_precision(device) == "float32" or device.type != "cpu":
        return native_precision(device)
    image, kernel = channels_last(torch.ones(2, 32, 48, 48)), channels_last(torch.ones(32, 32, 3, 3))

    def seconds(precision: str) -> float:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        arguments, start = (image.to(dtype), kernel.to(dtype)), time.perf_counter()
        torch.conv2d(*arguments, padding=1)
        return time.perf_counter() - start

    return min(("bf16", "float32"), key=lambda precision: min(seconds(precision) for _ in range(12)))


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    # The cache of cast weights would go stale inside a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def channels_last(tensor: Tensor) -> Tensor:
    if tensor.ndim not in _LAYOUTS or tensor.device.type == "mps":
        return tensor
    # With one channel both layouts hold the same bytes, and only `to` sets the strides that kernels look at.
    return tensor.to(memory_format=_LAYOUTS[tensor.ndim])


def place(module: Module, device: torch.device) -> Module:
    """Move a network to the device, channels-last. It may mix 2D and 3D layers."""
    for parameter in module.to(device).parameters():
        parameter.data = channels_last(parameter.data)
    guard_short_maps(module)
    return module


@contextmanager
def tuned_process() -> Iterator[None]:
    """Set the process up for a network's work, and leave the caller's threads and random state as found."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, usable_cores()))
    try:
        with _reusing_memory(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def equal_steps() -> Iterator[None]:
    """cuDNN times its kernels for each new shape. That pays in training, but scans come in every shape."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """glibc gives each large tensor back to the kernel; faulting it in again takes half of a CPU step."""
    if platform.system() != "Linux" or not hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        yield
        return
    libc.mallopt(_M_MMAP_THRESHOLD, 128 * _MIB)
    libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MIB)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)  # where glibc's own adaptive limits end up
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * _MIB)
        libc.malloc_trim(0)
