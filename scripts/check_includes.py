"""Checks that includes point one way: each folder includes only the stages that it links.

Usage: check_includes.py CHECKOUT
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What lies on top of the stages, and the file that says which of them it links.
FRONT_ENDS = {
    "src/cli": ("src/CMakeLists.txt", "layerwatt"),
    "src/api": ("cmake/Package.cmake", "layerwatt_library"),
    "python/bindings": ("python/CMakeLists.txt", "_core"),
}
FRAMEWORKS = re.compile(r"(ATen|c10|torch|nanobind)/|Python\.h")


def allowed_folders(root: Path) -> dict[str, set[str]]:
    """A stage can use only those declared before it, so there is no cycle."""
    stages: dict[str, set[str]] = {}
    declared = r"^layerwatt_stage\((\w+)(?:\s+USES([\sa-z]*))?"
    for name, uses in re.findall(declared, (root / "src/CMakeLists.txt").read_text(), re.M):
        if later := set(uses.split()) - stages.keys():
            sys.exit(f"The stage {name} uses {', '.join(sorted(later))}, which must come first.")
        stages[name] = {name}.union(*(stages[used] for used in uses.split()))
    allowed = {f"src/{name}": reach for name, reach in stages.items()}
    for folder, (file, target) in FRONT_ENDS.items():
        links = re.findall(rf"target_link_libraries\({target}\s([^)]*)", (root / file).read_text())
        linked = set(re.findall(r"layerwatt_(\w+)", " ".join(links))) & stages.keys()
        allowed[folder] = {Path(folder).name}.union(*(stages[name] for name in linked))
    return allowed


def faults(root: Path) -> Iterator[str]:
    allowed = allowed_folders(root)
    for top in ("include", "src", "python/bindings"):
        for file in sorted((root / top).rglob("*.[ch]pp")):
            name = file.relative_to(root)
            folder = "/".join(name.parts[:2])
            for mark, header in re.findall(
                r'^\s*#\s*include\s*(["<])([^">]+)', file.read_text(), re.M
            ):
                if mark == '"':
                    is_fine = ".." not in header and header.split("/")[0] in allowed.get(folder, ())
                elif header.startswith("layerwatt/"):
                    is_fine = folder in ("src/api", "include/layerwatt") or (
                        folder == "src/capture" and header == "layerwatt/detail/engine.hpp"
                    )
                else:
                    is_fine = top != "src" or not FRAMEWORKS.match(header)
                if not is_fine:
                    yield f"{name} may not include {header}."


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
