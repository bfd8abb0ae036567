"""Runs the Python and shell examples of README.md and docs/.

Each Python block, and each shell command, runs by itself in an empty folder, with the names and
files of manual_prelude.py. A block that cannot run here has `<!-- not run: REASON -->` above it.
"""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import manual_prelude
from command_line import PROGRAM, environment
from support import run_python

ROOT = Path(__file__).parents[2]
FENCE = re.compile(
    r"^(?:[ ]*<!-- not run:(?P<excuse>[^\n]*)-->\n+)?"
    r"(?P<indent>[ ]*)```(?P<language>\w*)\n(?P<code>.*?)^[ ]*```$",
    re.MULTILINE | re.DOTALL,
)
NOT_RUN = {"", "cmake", "cpp", "json", "text", "yaml"}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    excuse: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start("code")) + 1
        code = re.sub(f"(?m)^{found['indent']}", "", found["code"])
        yield Block(page, line, found["language"], code, found["excuse"])


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def examples(language):
    found = [one for one in BLOCKS if one.language == language and one.excuse is None]
    assert found, f"No {language} example was found."
    return pytest.mark.parametrize("block", found, ids=str)


def test_no_block_is_passed_over_without_a_reason():
    assert 2 * len(BLOCKS) == sum(page.read_text().count("```") for page in PAGES)
    assert {block.language for block in BLOCKS} <= {"python", "sh", *NOT_RUN}
    assert [str(one) for one in BLOCKS if one.excuse is not None and not one.excuse.strip()] == []


@examples("python")
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_python_example(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for name in re.findall(r'"(\w+\.yaml)"', block.code):
        Path(name).write_text(next(b.code for b in blocks_of(block.page) if b.language == "yaml"))
    # The blank lines make a traceback's line numbers those of the page.
    arguments = "\n" * (block.line - 1) + block.code, str(block.page)
    if "tensorflow" not in block.code:
        manual_prelude.run_example(*arguments)
        return
    done = run_python(
        "import runpy, sys; runpy.run_path(sys.argv[1])['run_example'](*sys.argv[2:])",
        manual_prelude.__file__,
        *arguments,
    )
    assert done.returncode == 0, done.stderr


@examples("sh")
def test_shell_example(block, tmp_path, monkeypatch):
    for number, command in enumerate(block.code.replace("\\\n", "").splitlines()):
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        manual_prelude.make_inputs(command)
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", manual_prelude.COMMANDS + command],
            capture_output=True,
            text=True,
            timeout=120,
            env=environment(PATH=f"{folder}:{PROGRAM.parent}:{os.environ['PATH']}"),
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
