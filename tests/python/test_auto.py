"""What `layerwatt run` must not miss as a script starts, or disturb as it ends."""

import sys
import textwrap

import pytest

from command_line import layerwatt, report_of


@pytest.fixture
def run_script(tmp_path):
    def run(code):
        (tmp_path / "script.py").write_text(textwrap.dedent(code))
        done = layerwatt("run", "-o", "run.lw", sys.executable, "script.py", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done, report_of(tmp_path / "run.lw")

    return run


def test_all_threads_are_counted_and_forward_runs_once(run_script, tmp_path):
    (tmp_path / "profile.py").write_text("print('mine', end='')")  # Dynamo imports Python's.
    done, report = run_script("""
        import logging, time, torch
        from concurrent.futures import ThreadPoolExecutor

        class Loud(torch.nn.Linear):
            def forward(self, x):
                time.sleep(0.01)
                print(".", end="")
                logging.error("noted")
                return super().forward(x)

        class Writes(torch.nn.Linear):
            def forward(self, x):
                with open("notes", "a") as notes:
                    notes.write("once")

        class Saves(torch.nn.Linear):
            def forward(self, x):
                torch.save(x, "x.pt")

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Loud(2, 3), torch.ones(20, 1, 2)))
        Writes(1, 1)(torch.ones(1))
        Saves(1, 1)(torch.ones(1))
        open("saved", "wb").write(open("x.pt", "rb").read())
        import profile
    """)
    assert (done.stdout, done.stderr.count("noted")) == ("." * 20 + "mine", 20)
    assert (tmp_path / "notes").read_text() == "once"
    assert (tmp_path / "x.pt").read_bytes() == (tmp_path / "saved").read_bytes()
    (loud,) = (row for row in report["layers"] if row["type"] == "Loud")
    assert (loud["calls"], loud["macs"]) == (20, 20 * 6)


def test_a_region_or_a_generate_may_come_first(run_script):
    _, report = run_script("""
        import multiprocessing, time, layerwatt, torch

        with layerwatt.region("load"):
            time.sleep(0.05)
        from transformers import GPT2Config, GPT2LMHeadModel

        model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))

        def generate():
            model.generate(torch.ones(1, 3, dtype=int), max_new_tokens=4)

        generate()
        child = multiprocessing.get_context("fork").Process(target=generate)
        child.start()
        child.join()
    """)
    regions = {row["name"]: row for row in report["regions"]}
    assert [regions[f"generate.{name}"]["tokens"] for name in ("prefill", "total")] == [6, 8]
    assert regions["load"]["seconds"] >= 0.05
