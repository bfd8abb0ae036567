import enum
from typing import TypeAlias, final

# A tensor is its shape (None if it is ragged), whether it needs a gradient, the elements that it
# stores (None if it is dense), its members or values if those matter, and its storage if that
# holds floating-point numbers (otherwise 0).
Described: TypeAlias = (
    tuple[tuple[int, ...] | None, bool, int | None, list[Described], int]
    | int
    | list[Described]
    | None
)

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

@final
class Moment:
    def __init__(
        self, next_node: int, running_node: int | None, recording: bool, in_function: bool
    ) -> None: ...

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
    def add_uncounted(self, name: str, /) -> None: ...
    def settle(self) -> None: ...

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
class GraphWork:
    def add_operator(
        self,
        path: str,
        type: str,
        inputs: list[list[int] | None],
        outputs: list[list[int] | None],
        transposes_first: bool,
        equation: str,
        runs: float | None,
        estimated: bool,
    ) -> None: ...
    def add_weight(self, path: str, elements: int, /) -> None: ...
    def name_layer(self, scope: str, name: str, /) -> None: ...
    def label_xla_operators(self, xspace: bytes, /) -> bytes: ...
    def encode(self) -> bytes: ...
    def count(
        self, layers: list[tuple[int | None, str, str, int, int, int]], backward: bool, /
    ) -> Counts:
        """A layer is its parent, name, type, parameters, their bytes, and their gradients'."""
