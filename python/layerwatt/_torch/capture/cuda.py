"""Tells the capture on which CUDA device and stream a call's work is queued."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterable

import torch
from torch import nn

from layerwatt._core import Capture, Session
from layerwatt._torch import compat


def has_cuda() -> bool:
    """Whether CUDA could be used. Asking torch would initialise the driver; this does not."""
    if torch.version.cuda is None:
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


# A tensor's device, or -1 on the CPU. It is built in, so a span that calls it runs no Python.
device_of: Callable[[torch.Tensor], int] = torch.Tensor.get_device


class CudaProbe:
    """The capture calls it from inside the job, so nothing here raises."""

    def __init__(self, session: Session, capture: Capture) -> None:
        self._session = session
        self._capture = capture
        self._devices: dict[int, int] = {}  # The allocator's peak, as it was at first use.
        self._last: int | None = None
        self.failed = False
        # For bindings/cuda_probe.cpp, which finds each span's device, stream and memory.
        self.tensor_type = torch.Tensor
        self.device_of = device_of
        self.stream_of = compat.raw_stream
        self.memory_of = compat.memory_stats

    @compat.never_compile
    def active(self) -> bool:
        return bool(torch.cuda.is_initialized())

    @property
    def in_use(self) -> bool:
        return bool(self._devices)

    def note(self, tensors: Iterable[torch.Tensor]) -> None:
        """Registers the devices of a model's parameters, and stores what is known of them."""
        convolves = False
        for tensor in tensors:
            convolves = convolves or (not nn.parameter.is_lazy(tensor) and tensor.dim() > 2)
            if tensor.is_cuda and tensor.get_device() not in self._devices:
                self.use(tensor.get_device())
        for device, earlier in list(self._devices.items()):
            _, peak = self._memory(device) or (0, 0)
            if peak > earlier:
                self._session.note_device_peak(peak)
            with contextlib.suppress(Exception):  # Its peak rates are then unknown.
                tf32 = torch.get_float32_matmul_precision() != "highest" or (
                    convolves and torch.backends.cudnn.allow_tf32
                )
                self._session.note_gpu(torch.cuda.get_device_name(device), tf32)

    @compat.never_compile
    def last_device(self) -> int | None:
        return self._last

    def note_replay(self) -> None:
        """A graph is replayed on the current device, though no module may have shown which."""
        if self._last is None:
            with contextlib.suppress(Exception):  # It is then timed on the host.
                self.use(torch.cuda.current_device())

    def _memory(self, device: int) -> tuple[int, int] | None:
        try:
            figures = self.memory_of(device)["allocated_bytes"]["all"]
            return int(figures["current"]), int(figures["peak"])
        except Exception:  # noqa: BLE001 - an allocator of the user's keeps no figures
            return None

    @compat.uncompiled
    def use(self, device: int) -> None:
        self._last = device
        if device not in self._devices:
            self._devices[device] = (self._memory(device) or (0, 0))[1]
            try:
                self._capture.add_cuda_device(device)
            except ValueError as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.failed = True
        self._session.warn("cuda_untimed", error)
