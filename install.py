"""Make .venv and install the course in it, with the build of torch that suits this machine.

The install is editable, and so has the instructor's package too. `make` runs this.
Without make, run `python install.py`.
"""

import argparse
import ast
import os
import platform
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
NO_TORCH = """
torch could not be installed; the reason is above. On Linux with no GPU only the CPU build is
tried. If PyTorch's index is out of reach, put that build's wheel in a folder and name the folder
in PIP_FIND_LINKS. Or take pip's default build, which is several GB: make lab TORCH=default"""


def succeeds(command: list[str], quiet: bool = False) -> bool:
    return subprocess.run(command, cwd=ROOT, capture_output=quiet).returncode == 0


def mac_version() -> int:
    """0 on any other system."""
    return int(platform.mac_ver()[0].partition(".")[0] or 0)


def require_a_supported_machine() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Python 3.11 or newer is needed. Try: make PYTHON=python3.12")
    if mac_version() and platform.machine() != "arm64":
        sys.exit(
            "torch has no recent build for Intel Macs, or for an Intel Python on Apple silicon. "
            "Use an arm64 Python, the dev container or Colab: see docs/install.md."
        )


def default_torch_is_wasteful() -> bool:
    """On Linux the default build brings several GB of CUDA."""
    has_gpu = shutil.which("nvidia-smi") or shutil.which("rocminfo")
    return platform.system() == "Linux" and not has_gpu


def suits_vllm() -> bool:
    """Its build is for CUDA 13, which needs driver 580 and a GPU no older than the T4."""
    if platform.system() != "Linux" or not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True).stdout
    gpus = re.findall(r"(?m)^(\d+)[\d.]*, (\d+\.\d+)$", listed)
    return bool(gpus) and all(int(driver) >= 580 and float(kind) >= 7.5 for driver, kind in gpus)


def torch_version(lowest: bool) -> str:
    file = "pyproject.toml" if lowest else "constraints.txt"
    return re.findall(r"\btorch[=>]=([\d.]+)", (ROOT / file).read_text("utf-8"))[0]


def pips_sources(python: str) -> list[str]:
    """A mirror or a folder of wheels that pip is set to use. uv does not read those settings."""
    listed = subprocess.check_output([python, "-m", "pip", "config", "list"], text=True)
    entries = re.findall(r"(?m)^(global|install|:env:)\.([\w-]+)=(.*)$", listed)
    entries.sort(key=lambda setting: ["global", "install", ":env:"].index(setting[0]))
    settings = {name: ast.literal_eval(value) for _, name, value in entries}
    options = [f"--find-links={place}" for place in settings.get("find-links", "").split()]
    if "index-url" in settings:
        options.append(f"--default-index={settings['index-url']}")
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    return options


def find_uv(python: str) -> list[str]:
    """uv's install command, which is far quicker than pip's. Empty if uv cannot be had."""
    if not succeeds([python, "-m", "pip", "install", "uv>=0.8"], quiet=True):
        return []
    return [python, "-m", "uv", "pip", "install", "--python", python, *pips_sources(python)]


def install_torch(uv: list[str], pip: list[str], wanted: list[str], build: str) -> bool:
    """`wanted` ends with the requirement, such as torch==2.13.0."""
    if build == "auto" and default_torch_is_wasteful():
        cpu = [*wanted[:-1], wanted[-1] + "+cpu"]
        if uv and succeeds([*uv, *cpu], quiet=True):  # a mirror or a folder has it
            return True
        return bool(uv and succeeds([*uv, "--torch-backend=cpu", *wanted])) or succeeds(pip + cpu)
    if build == "auto" and uv and succeeds([*uv, "--torch-backend=auto", *wanted]):
        return True
    return bool(uv and succeeds(uv + wanted)) or succeeds(pip + wanted)


def compile_what_lessons_import(python: str) -> None:
    """uv leaves this to the first import. With PYTHONDONTWRITEBYTECODE, each would repeat it."""
    imports = "import ipykernel.kernelapp, rlworkbench.training.session, rlworkbench.sdpo.lab"
    allowed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([python, "-c", imports], cwd=ROOT, env=allowed, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="add what the tests need")
    parser.add_argument("--lowest", action="store_true", help="the lowest versions allowed")
    parser.add_argument("--torch", choices=["auto", "default"], default="auto")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv")
    options = parser.parse_args()
    require_a_supported_machine()

    python = str(
        options.venv.resolve() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    )
    if not (Path(python).exists() and succeeds([python, "-m", "pip", "--version"], quiet=True)):
        venv.create(options.venv, with_pip=True, symlinks=os.name != "nt")
    uv, pip = find_uv(python), [python, "-m", "pip", "install"]
    if uv and options.dev:  # the tests start hundreds of processes, some in a read-only sandbox
        uv.append("--compile-bytecode")

    versions, torch = ["--constraint=constraints.txt"], f"torch=={torch_version(options.lowest)}"
    if options.lowest:
        if not uv:
            sys.exit("--lowest needs uv, which could not be installed.")
        versions = ["--resolution=lowest-direct"]
    elif 0 < mac_version() < 14:  # the tested versions have no build for it
        versions, torch = [], "torch"
    elif sys.version_info < (3, 11, 5):  # one of the tested versions refuses it
        versions = []

    extras = ["dev"] if options.dev else []
    has_vllm = False
    if options.torch == "auto" and not options.lowest and suits_vllm():
        print("Installing with vLLM, which chooses the versions of torch and others", flush=True)
        course = ["--editable", f".[{','.join([*extras, 'gpu'])}]"]
        has_vllm = bool(uv and succeeds(uv + course)) or succeeds(pip + course)
    if not has_vllm:
        print("Installing torch", flush=True)
        first = ["--no-deps"] if options.lowest else versions  # or its needs would be the newest
        if not install_torch(uv, pip, [*first, torch], options.torch):
            sys.exit(NO_TORCH)
        course = [*versions, torch, "--editable", ".[dev]" if options.dev else "."]
        if not ((uv and succeeds(uv + course)) or (not options.lowest and succeeds(pip + course))):
            sys.exit("The course could not be installed; the reason is above.")
    if sys.dont_write_bytecode:
        compile_what_lessons_import(python)


if __name__ == "__main__":
    main()
