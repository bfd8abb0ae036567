"""Looks up torch's private names, and reports what is lost where this release lacks one."""

from __future__ import annotations

import pkgutil
from typing import Any, NamedTuple

import torch

from layerwatt._torch.patching import Target

BACKWARD_UNSEEN = 'backward passes cannot be seen and count as "other"'
_COMPILING_UNSEEN = "compiling counts as the work of the layer that caused it"

# What a profile loses if it cannot patch a target. The targets that are not here are public, or
# are absent from some supported release, or are reported by the code that patches them.
_WITHOUT_TARGET = {
    Target.RUN_BACKWARD: BACKWARD_UNSEEN,
    Target.LOADER_NEXT: 'waits for a DataLoader cannot be seen and count as "other"',
    Target.COMPILE_START: _COMPILING_UNSEEN,
    Target.COMPILE_END: _COMPILING_UNSEEN,
}


class Probe(NamedTuple):
    found: bool
    without: str | None
    count_needs: bool


PROBES: dict[str, Probe] = {}


def probe(name: str, without: str | None = None, *, count_needs: bool = False) -> Any:
    """The object at "module:path", or None if it is missing.

    `without` is what a profile loses then, as a clause for its warning. Leave it out where there
    is an exact fallback. With `count_needs`, `count()` refuses to run without the name.
    """
    try:
        found = pkgutil.resolve_name(name)
    except Exception:  # noqa: BLE001 - a broken part of torch must not stop the job
        found = None
    PROBES[name] = Probe(found is not None, without, count_needs)
    return found


def limitations() -> list[str]:
    """What a profile loses with the installed torch. Empty for every supported release."""
    lost = [one.without for one in PROBES.values() if not one.found and one.without]
    lost += [without for target, without in _WITHOUT_TARGET.items() if not target.exists()]
    return list(dict.fromkeys(lost))


def check_can_count() -> None:
    """`count()` is no part of a running job, so it raises where a profile would only warn."""
    missing = [name for name, one in PROBES.items() if one.count_needs and not one.found]
    if missing:
        raise RuntimeError(
            f"count() needs {', '.join(missing).replace(':', '.')}, which torch "
            f"{torch.__version__} lacks. Upgrade layerwatt, or use a torch from 2.4 on."
        )
