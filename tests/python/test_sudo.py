"""`sudo layerwatt run`: as root with sudo's variables, over a stand-in for /sys in a private mount
namespace."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import layerwatt as package
from command_line import flat, layerwatt, report_of
from support import Zone

NOBODY = pwd.getpwnam("nobody")

# Where the pipes exist, it has ADD_JOULES add 5 J to the counter while it measures.
MEASURE = """
import json, os, time, layerwatt
with layerwatt.profile() as run:
    time.sleep(0.1)
    if os.path.exists("more"):
        open("more", "w").close()
        open("done").read()
        time.sleep(0.1)
report = run.report().to_dict()
print(json.dumps(report["energy"] | {"seconds": report["seconds"]}))
"""
ADD_JOULES = """
for joules in 10 15; do
  cat work/more; printf ${joules}000000 1<>sys/class/powercap/intel-rapl:0/energy_uj; : >work/done
done
"""


class Host:
    """A folder that any user can reach, with `sys` for /sys and `work` for the job."""

    def __init__(self, folder):
        self.folder = folder
        folder.chmod(0o755)
        for name in ("sys/class", "sys/bus", "work", "python", "site/layerwatt"):
            (folder / name).mkdir(parents=True)
        self.work = folder / "work"
        os.chown(self.work, NOBODY.pw_uid, NOBODY.pw_gid)
        # The interpreter and the package may lie in root's home.
        self.mounts = {
            folder / "sys": "/sys",
            sys.base_prefix: folder / "python",
            Path(package.__file__).parent: folder / "site/layerwatt",
        }
        self.python = folder / "python/bin/python{}.{}".format(*sys.version_info)

    def root_only_zone(self, sysfs="sys"):
        zone = Zone(self.folder / sysfs, "intel-rapl:0", "package-0", 5_000_000)
        (zone.folder / "energy_uj").chmod(0o400)

    def sudo(self, *words, **env):
        script = 'while [ "$1" != -- ]; do mount --rbind "$1" "$2" || exit; shift 2; done; shift'
        mounts = [path for pair in self.mounts.items() for path in pair]
        return layerwatt(
            *words,
            before=["unshare", "--mount", "sh", "-c", script + '; exec "$@"', "sh", *mounts, "--"],
            cwd=self.work,
            extra_groups=[0],
            env={
                "SUDO_UID": str(NOBODY.pw_uid),
                "SUDO_GID": str(NOBODY.pw_gid),
                "HOME": pwd.getpwuid(0).pw_dir,
                "LAYERWATT_SYSFS": "",
                "CUDA_VISIBLE_DEVICES": "",
                "PYTHONHOME": str(self.folder / "python"),
                "PYTHONPATH": str(self.folder / "site"),
                "LD_LIBRARY_PATH": str(self.folder / "python/lib"),
            }
            | env,
        )

    def measure_twice(self):
        """The energy seen by a child of the job, and by one whose descriptors were closed."""
        launcher = (
            "import subprocess, sys\n"
            "for close in (False, True):\n"
            "    subprocess.run([sys.executable, '-c', sys.argv[1]], close_fds=close, check=True)"
        )
        done = self.sudo("run", "-o", "run.lw", self.python, "-c", launcher, MEASURE)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def host():
    if os.geteuid() != 0 or not shutil.which("unshare"):
        pytest.skip("This needs root.")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("This needs a mount namespace.")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Host(Path(folder))


def test_the_command_runs_as_the_caller_with_no_way_back(host):
    host.root_only_zone()
    look = (
        "cat /proc/self/status; echo Names: $USER $LOGNAME $HOME;"
        "echo Parent: $(grep ^Uid /proc/$PPID/status);"
        "cat /sys/class/powercap/intel-rapl:0/energy_uj"
    )
    done = host.sudo("run", "-o", "run.lw", "sh", "-c", look)
    seen = {line.split(":")[0]: line.split()[1:] for line in done.stdout.splitlines()}
    assert seen["Uid"] == seen["Parent"][1:] == [str(NOBODY.pw_uid)] * 4
    assert seen["Gid"] == [str(NOBODY.pw_gid)] * 4
    assert set(map(int, seen["Groups"])) == set(os.getgrouplist("nobody", NOBODY.pw_gid))
    assert [int(seen[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4
    assert seen["NoNewPrivs"] == ["1"]
    assert seen["Names"] == ["nobody", "nobody", NOBODY.pw_dir]
    assert done.stderr.splitlines()[0].endswith("Permission denied")
    assert {path.stat().st_uid for path in host.work.rglob("*")} == {NOBODY.pw_uid}


def test_the_job_reads_a_root_only_counter_even_through_a_launcher(host):
    host.root_only_zone()
    for name in ("more", "done"):
        os.mkfifo(host.work / name)
        (host.work / name).chmod(0o666)
    with subprocess.Popen(["timeout", "120", "sh", "-c", ADD_JOULES], cwd=host.folder) as adder:
        try:
            energies = host.measure_twice()
        finally:
            adder.terminate()
    assert [(e["source"], e["joules"]) for e in energies] == [("measured", pytest.approx(5))] * 2
    assert report_of(host.work / "run.lw")["energy"]["joules"] == pytest.approx(10)


def test_perfs_events_are_handed_down_too(host):
    unit = host.folder / "sys/bus/event_source/devices/power"
    (unit / "events").mkdir(parents=True)
    # The kernel's software clock stands in for the power unit: at this scale it counts 50 W.
    files = {"type": "1", "cpumask": "0", "events/energy-pkg": "event=0x00"}
    for name, text in (files | {"events/energy-pkg.scale": "5e-8"}).items():
        (unit / name).write_text(f"{text}\n")
    if "RAPL through perf" not in host.sudo("devices", SUDO_UID="0").stdout:
        pytest.skip("Even root may not open perf's events here.")
    energies = host.measure_twice()
    assert [energy["source"] for energy in energies] == ["measured"] * 2
    for energy in energies:
        assert energy["joules"] == pytest.approx(50 * energy["seconds"], rel=0.2)


def test_no_path_of_the_callers_is_used_with_privilege(host):
    host.root_only_zone("elsewhere")
    done = host.sudo("run", "-o", "run.lw", "true", LAYERWATT_SYSFS=str(host.folder / "elsewhere"))
    assert "energy_uj: permission denied" in flat(done.stderr)
    assert report_of(host.work / "run.lw")["energy"]["source"] != "measured"
    done = host.sudo("run", "-o", host.folder / "roots.lw", "true")
    assert (done.returncode, (host.folder / "roots.lw").exists()) == (2, False)


@pytest.mark.parametrize("variable", ["SUDO_UID", "SUDO_GID"])
@pytest.mark.parametrize("value", ["", "-1", "4294967295", "nobody"])
def test_an_unclear_caller_runs_nothing(host, variable, value):
    done = host.sudo("run", "touch", "ran", **{variable: value})
    assert (done.returncode, list(host.work.iterdir())) == (2, [])
    assert variable in done.stderr


def test_a_command_missing_from_sudos_path_gets_the_remedy(host):
    (host.folder / "private").mkdir(mode=0o700)
    done = host.sudo("run", "no-such", PATH=f"{host.folder}/private:{os.environ['PATH']}")
    assert done.returncode == 127
    assert "sudo replaces PATH" in done.stderr
