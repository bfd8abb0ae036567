from typing import final

from .bench import Gauge, Stretch
from .results import Analysis, Grid

@final
class TuningLimits:
    def __init__(
        self, tolerance: float, max_slowdown: float | None, max_memory: int | None
    ) -> None: ...

@final
class TrialFacts:
    one_off_seconds: float | None
    output_difference: float | None
    gradient_difference: float | None
    peak_bytes: int | None
    error: str | None
    def __init__(
        self, name: str, code: str, alters_training: bool, changes_workers: bool, /
    ) -> None: ...

@final
class SampledLoop:
    def __init__(self, loop: Stretch, samples_per_call: float, /) -> None: ...

@final
class PairedTrial:
    facts: TrialFacts
    def __init__(
        self, facts: TrialFacts, limits: TuningLimits, on_accelerator: bool, /
    ) -> None: ...
    def add_pair(self, gauge: Gauge, baseline: SampledLoop, changed: SampledLoop, /) -> None: ...
    @property
    def has_fault(self) -> bool: ...
    def is_undecided(self, to_beat: float, /) -> bool: ...
    @property
    def lowest_saving(self) -> float: ...
    @property
    def accepted_saving(self) -> float: ...

def tuning_evidence(profile: Analysis, /) -> dict[str, float]: ...

@final
class Tuning:
    def __init__(
        self,
        baseline: TrialFacts,
        samples_per_step: float,
        trials: list[PairedTrial],
        confirmation: PairedTrial | None,
        limits: TuningLimits,
        steps: int,
        grid: Grid,
    ) -> None: ...
    def table(self, ascii: bool, /) -> str: ...
    def json(self) -> str: ...
