"""Keeps the replay of an unchanged script's `forward` from its streams, logs and files.

It is for a process that is ending, since an audit hook cannot be taken away.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch

from layerwatt._torch import private
from layerwatt._torch.hooks import Function, Patch, stand_in_thread

_CHANGES = frozenset(
    {"os.remove", "os.rename", "os.system", "subprocess.Popen", "socket.connect", "torch.save"}
)


def _refuse_changes(event: str, args: tuple[Any, ...]) -> None:
    if stand_in_thread.call is None:
        return
    if event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError(f"its call of {event} is not repeated")


def _announce_save(original: Function) -> Function:
    """torch opens the file in C++, where no audit hook sees it."""

    def save(*args: Any, **kwargs: Any) -> Any:
        _refuse_changes("torch.save", args)
        return original(*args, **kwargs)

    return save


@contextlib.contextmanager
def muffled() -> Iterator[None]:
    sys.addaudithook(_refuse_changes)
    with contextlib.ExitStack() as undo:
        nowhere = undo.enter_context(open(os.devnull, "w", encoding="utf-8", errors="ignore"))
        undo.enter_context(contextlib.redirect_stdout(nowhere))
        undo.enter_context(contextlib.redirect_stderr(nowhere))
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # The first thing that `torch.save` calls, under whatever name the job imported it.
        if hasattr(torch.serialization, "_check_save_filelike"):
            patch = Patch(private.Slot(torch.serialization, "_check_save_filelike"), _announce_save)
            undo.callback(patch.lift)
            patch.apply()
        yield
