import enum
from collections.abc import Callable
from typing import Any, final

from .session import Session

class Role(enum.Enum):
    LAYER = 0
    WRAPPER = 1
    LOSS = 2
    CRITERION = 3
    FOREIGN = 4
    GUEST = 5

class Activity(enum.Enum):
    INPUT = 2
    OPTIMIZER = 4
    COMPILE = 5
    COMPILED = 6
    COLLECTIVE = 11
    PROFILER = 7

WANTS_OUTPUT: int
TOP_LEVEL: int

def check_sample(share: float, /) -> None: ...

@final
class SharedHook:
    def __init__(
        self, capture: Capture, carrier: object, hooks: dict[Any, Any], node: Callable[[], Any], /
    ) -> None: ...

@final
class BackwardPass:
    def begin(self, roots: list[Any], whole: bool, one_thread: bool, /) -> None: ...
    def end(self) -> None: ...

@final
class Capture:
    def __init__(
        self,
        session: Session,
        resolve: Callable[[Any, bool], None],
        next_sequence: Callable[[], int] | int,
        /,
    ) -> None: ...
    def bind(self, module: int, role: Role, layer: int, /) -> None: ...
    def unbind(self, module: int, /) -> None: ...
    @property
    def enter_module(self) -> Callable[[object, object, object], int]: ...
    @property
    def leave_module(self) -> Callable[[object], None]: ...
    def enter(self, activity: Activity, token: int, /) -> None: ...
    def leave(self, token: int, /) -> None: ...
    def optimizer_stepped(self, optimizer: int, /) -> None: ...
    def tag_outputs(self, nodes: list[Any], /) -> None: ...
    def watch_cuda(self, probe: object, /) -> None: ...
    def add_cuda_device(self, ordinal: int, /) -> None: ...
    def backward_passes(self, shared: SharedHook | None) -> Callable[[], BackwardPass]: ...
    def sample(self, share: float, /) -> None: ...
    def close(self) -> None: ...
