"""The check by which CI refuses a skip, on what pytest and CTest really write."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "scripts/check_skips.py"
NO_DATA = "the sample traces are not beside the checkout"


@pytest.fixture
def check(tmp_path):
    """Runs a copy of the script, so that the test decides whether the data is beside it."""
    (tmp_path / "checkout/scripts").mkdir(parents=True)
    script = shutil.copy(CHECK, tmp_path / "checkout/scripts")

    def complaints(results):
        done = subprocess.run([sys.executable, script, results], capture_output=True, text=True)
        assert done.returncode == bool(done.stderr)
        return [line.split()[1] for line in done.stderr.splitlines()]

    return complaints


def test_pythons_skips_are_expected_only_when_their_cause_holds(tmp_path, check):
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('absent')")
    (tmp_path / "test_cases.py").write_text(
        "import pytest\n"
        "def test_passes(): pass\n"
        f"def test_data(): pytest.skip({NO_DATA!r})\n"
        "def test_feature(): pytest.skip('this torch has no flex attention')\n"
        "def test_excused(): pytest.xfail('later')\n"
    )
    words = ["-m", "pytest", "--disable-plugin-autoload", "--junit-xml=new.xml"]
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    old = shutil.copy(tmp_path / "new.xml", tmp_path / "old-torch.xml")
    assert check(tmp_path / "new.xml") == ["test_module", "test_feature", "test_excused"]
    assert check(old) == ["test_module", "test_excused"]
    (tmp_path / "shared/data").mkdir(parents=True)
    assert check(old) == ["test_module", "test_data", "test_excused"]


def test_ctests_skipped_and_disabled_tests_are_found(tmp_path, check):
    (tmp_path / "CTestTestfile.cmake").write_text(f"""
        add_test(passes echo)
        add_test(data echo "[  SKIPPED ] {NO_DATA}")
        add_test(other echo "[  SKIPPED ] Not today.")
        add_test(disabled echo)
        set_tests_properties(data other PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
        set_tests_properties(disabled PROPERTIES DISABLED TRUE)
    """)
    subprocess.run(["ctest", "--output-junit", "all.xml"], cwd=tmp_path, check=True)
    assert sorted(check(tmp_path / "all.xml")) == ["disabled", "other"]
    subprocess.run(["ctest", "--output-junit", "none.xml", "-R", "data"], cwd=tmp_path, check=True)
    assert check(tmp_path / "none.xml") == ["no"]
