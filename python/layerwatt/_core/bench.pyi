from collections.abc import Sequence
from typing import final

from .results import Analysis, TableOptions
from .session import Session

def declare_cuda_devices(session: Session, ordinals: list[int], /) -> None: ...

@final
class Stretch:
    def __init__(self, marks: list[int], calls_per_round: int, /) -> None: ...

@final
class Gauge:
    def __init__(self, session: Session, /) -> None: ...
    def next_seconds(self, so_far: list[Stretch], limit: float | None) -> float: ...

@final
class Replay:
    def __init__(self, stretch: Stretch, baseline: Stretch | None) -> None: ...

@final
class ReplayedCall:
    def __init__(
        self, layer: int, caller: int | None, ran: Sequence[bool], replays: Sequence[int | None]
    ) -> None: ...

@final
class Isolation:
    def table(self, options: TableOptions, /) -> str: ...
    def json(self) -> str: ...

def isolate(
    analysis: Analysis, calls: list[ReplayedCall], replays: list[Replay], in_run: Analysis | None
) -> tuple[Analysis, Isolation]: ...

@final
class Setting:
    def __init__(self, device: str, precision: str, batch_size: int | None) -> None: ...

@final
class Trial:
    def __init__(self, setting: Setting, error: str, /) -> None: ...
    @staticmethod
    def of(setting: Setting, gauge: Gauge, stretch: Stretch, on_accelerator: bool, /) -> Trial: ...

@final
class Benchmark:
    def __init__(self, trials: list[Trial], /) -> None: ...
    def table(self, ascii: bool, /) -> str: ...
    def json(self) -> str: ...
