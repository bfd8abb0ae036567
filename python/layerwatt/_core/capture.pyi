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

class Stock(enum.Enum):
    NO = 0
    FUNCTION = 1
    WEIGHTED = 2
    CONTAINER = 3

class Activity(enum.Enum):
    INPUT = 2
    OPTIMIZER = 4
    COMPILE = 5
    COMPILED = 6
    COLLECTIVE = 11
    GRAPH = 15
    PROFILER = 7

class HolderKind(enum.Enum):
    WEIGHTS = 0
    GRADIENTS = 1
    OPTIMIZER = 2
    ACTIVATIONS = 3

ACCUMULATOR: str
WANTS_OUTPUT: int
TOP_LEVEL: int

def check_sample(share: float, /) -> None: ...
def unobserved_engine(next_node: Callable[[], int], /) -> int: ...
def adopt_engine(address: int, trial: Callable[[], object], /) -> tuple[int, int]: ...

@final
class Counting:
    def __init__(
        self,
        tensor: type,
        parameter: type,
        module: type,
        tensor_offset: int,
        global_hooks: tuple[Any, ...],
        user_rules: list[str],
        run_rule: Callable[[str, list[Any], list[Any]], int | None],
        /,
    ) -> None: ...

@final
class Capture:
    def __init__(
        self,
        session: Session,
        engine: int,
        resolve: Callable[[Any, bool], None],
        on_batch: Callable[[Any, Any, dict[str, Any]], None],
        counting: Counting | None,
    ) -> None: ...
    def bind(
        self, module: object, role: Role, layer: int, stock: Stock, has_rule: bool, /
    ) -> None: ...
    def unbind(self, module: int, /) -> None: ...
    def set_parent(self, layer: int, parent: int | None) -> None: ...
    def weigh(
        self,
        weights: list[tuple[int, tuple[int, int, int, int], tuple[int, int, int, int]]],
        layers: list[int],
        stores: bool,
        has_optimizer: bool,
        /,
    ) -> list[int]: ...
    def declare_held(self, model: int, kind: HolderKind, tensors: list[Any], /) -> None: ...
    def store_memory(self) -> None: ...
    def enter_module(self, module: object, args: object, kwargs: object, /) -> int: ...
    def leave_module(self, keywords: object, output: object) -> None: ...
    def enter(self, activity: Activity, token: int, /) -> None: ...
    def leave(self, token: int, /) -> None: ...
    def apply_rule(self, token: int, forward: int | None, backward: int | None) -> None: ...
    def note_generated_kernels(self, are_known: bool, /) -> None: ...
    @property
    def is_idle(self) -> bool:
        """Whether this thread is in no span."""

    def graph_owner(self) -> int | None:
        """The open layer, or -1 in a compiled function. None where kernels are not to be timed."""

    def set_accumulator(self, parameter: int, kernel: int, /) -> None: ...
    def optimizer_stepped(self, optimizer: int, /) -> None: ...
    def watch_cuda(self, probe: object, /) -> None: ...
    def add_cuda_device(self, ordinal: int, /) -> None: ...
    @property
    def wants_saved_bytes(self) -> bool: ...
    def saved_bytes_roots(self) -> list[int]: ...
    def begin_backward(
        self,
        token: int,
        whole: bool,
        accumulates: bool,
        one_thread: bool,
        not_saved: list[Any] | None,
    ) -> bool: ...
    def end_backward(self, token: int, /) -> None: ...
    def hook_nodes(self, roots: list[Any], handles: list[Any], /) -> None: ...
    def sample(self, share: float, /) -> None: ...
    def close(self) -> None: ...

@final
class ModuleCall:
    capture: Capture | None
    def __init__(self, wrapper: Callable[..., Any], /) -> None: ...

@final
class KernelPlan:
    def __init__(self, capture: Capture, sites: list[tuple[int, bool, bool] | None], /) -> None:
        """For each call site: its layer, whether it is backward and whether it hides products."""

@final
class GraphCall:
    def __init__(self, plans: list[KernelPlan], /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

def mark_kernel(site: int, /) -> None: ...
