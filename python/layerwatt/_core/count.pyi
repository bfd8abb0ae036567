import enum
from typing import TypeAlias, final

from .session import Session

# A tensor is its shape (None if it is ragged), whether it needs a gradient, and the elements that
# it stores (None if it is dense).
Described: TypeAlias = (
    tuple[tuple[int, ...] | None, bool, int | None] | int | list[Described] | None
)

def fingerprint(module: object, /) -> int: ...
def has_formula(name: str, /) -> bool: ...

class Hint(enum.Enum):
    NONE = 0
    VIEW = 1
    POINTWISE = 2

class Holding(enum.Enum):
    ELEMENTS = 0
    PARAMETERS = 1
    GRADIENTS = 2
    OPTIMIZER = 3
    OUTPUTS = 4
    SAVED = 5

class Outcome(enum.Enum):
    COUNTED = 0
    FORWARD_ONLY = 1
    SKIPPED = 2
    WEIGHTS = 3

@final
class Moment:
    def __init__(self, next_node: int, running_node: int | None, recording: bool) -> None: ...

@final
class Tally:
    def __init__(self, parents: list[int | None], /) -> None: ...
    def enter(self, layer: int, moment: Moment, /) -> None: ...
    def leave(
        self, moment: Moment, forward_macs: int | None, backward_macs: int | None
    ) -> None: ...
    def add(
        self,
        name: str,
        hint: Hint,
        arguments: list[Described],
        results: list[Described],
        macs: int | None,
        moment: Moment,
    ) -> None: ...
    def hold(self, layer: int, kind: Holding, tensor: int, size: int, /) -> None: ...
    def uncounted(self) -> set[str]: ...

@final
class Counts:
    def __init__(
        self,
        tally: Tally,
        places: list[tuple[int | None, str, str]],
        backward: bool,
        saved: bool,
        optimizer: bool,
    ) -> None: ...
    def json(self) -> str: ...
    def table(self, depth: int | None, ascii: bool) -> str: ...

@final
class StoredCounts:
    def __init__(self, saw_optimizer: bool, /) -> None: ...
    def add(
        self, entry: int, group: int, size: int, calls: int, outcome: Outcome, tally: Tally | None
    ) -> None: ...
    def attach_to(self, session: Session, /) -> None: ...
