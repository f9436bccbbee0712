"""Peak memory of `legonet predict` on 10, 100 and 1,000 copies of one scan. Linux only.

python benchmarks/cohort_memory.py MODEL SCAN.nii.gz
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

model, scan = sys.argv[1:]
print("| Scans | Peak memory (MiB) |\n|---|---|")
for count in (10, 100, 1000):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            shutil.copy(scan, Path(folder, f"{number}.nii.gz"))
        command = [sys.executable, "-m", "legonet", "predict", model, folder, "--out", f"{folder}/masks"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        print(f"| {count:,} | {usage.ru_maxrss // 1024} |", flush=True)
