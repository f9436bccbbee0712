"""Set up `.venv` with the CPU build of PyTorch, then run the demo, the tests or the linters.

Usage: python dev.py demo|test|lint [further arguments]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
TORCH = "torch==2.13.0"
TORCH_CPU_BUILDS = "https://download.pytorch.org/whl/cpu"
TASKS = {
    "demo": [["legonet", "demo"]],
    "test": [["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def run(program: str, *arguments: str, check: bool = True, quiet: bool = False) -> bool:
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [PROGRAMS / program, *arguments], cwd=ROOT, env=os.environ | {"PATH": path}, capture_output=quiet
    )
    if check and done.returncode:
        sys.exit(done.returncode)
    return done.returncode == 0


def install(extras: str) -> None:
    """Install once for each state of the dependencies."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + (TORCH + extras).encode())
    stamp = ENVIRONMENT / f"installed-{wanted.hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT} ...", flush=True)
    venv.create(ENVIRONMENT, with_pip=True)
    pip = ("python", "-m", "pip", "install", "--quiet")
    # On Linux the plain name is a CUDA build of several gigabytes. A local mirror may have the small one.
    if sys.platform == "linux" and not run(*pip, f"{TORCH}+cpu", check=False, quiet=True):
        run(*pip, TORCH, "--index-url", TORCH_CPU_BUILDS)
    run(*pip, TORCH, "--editable", f".{extras}")
    stamp.touch()


def main() -> None:
    task, *arguments = sys.argv[1:] or [""]
    if task not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("legonet needs Python 3.11 or newer.")
    install("" if task == "demo" else "[dev]")
    for command in TASKS[task]:
        run(*command, *arguments)


if __name__ == "__main__":
    main()
