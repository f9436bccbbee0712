import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ISOLATED = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.mark.parametrize(
    ("kind", "module", "programs"),
    [("ray", "ray", []), ("slurm", "submitit", ["slurmctld", "slurmd", "munged"])],
)
def test_a_cluster_that_loses_a_worker_gives_the_local_results(kind, module, programs):
    if not (find_spec(module) and all(map(shutil.which, ["unshare", "ip", *programs]))):
        pytest.skip(f"needs the {kind} extra and the programs {', '.join(['unshare', 'ip', *programs])}")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces, which keep the cluster off the network")
    with tempfile.TemporaryDirectory() as home:  # pytest's own folders are too long for socket names.
        environment = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONPATH": str(HERE.parent)}
        environment |= {"OMP_NUM_THREADS": "1", "USER": "root"}
        # The shell stays as the first process and reaps orphans, for which Slurm would otherwise wait.
        command = [
            *ISOLATED,
            "bash",
            "-c",
            '"$@"; exit $?',
            "-",
            sys.executable,
            HERE / "on_cluster.py",
            kind,
        ]
        subprocess.run(command, cwd=home, env=environment, check=True, timeout=300)
