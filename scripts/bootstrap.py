"""Create the environment in .venv if necessary, then run one of its programs.

python3 scripts/bootstrap.py pipeline demo
python3 scripts/bootstrap.py pytest

Any Python from 3.9 can run this script. uv finds or downloads the version in .python-version,
and installs the library versions in constraints.txt.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
BIN_DIRECTORY_NAME = "Scripts" if os.name == "nt" else "bin"
CONSTRAINTS = "constraints.txt"


def run_step(description: str, *command: object) -> None:
    if subprocess.call(list(map(str, command)), cwd=ROOT, stdout=sys.stderr):
        sys.exit(f"Could not {description}; see the error message above.")


def install_uv(directory: Path) -> Path:
    venv.create(directory, with_pip=True, symlinks=os.name != "nt")
    pip = [directory / BIN_DIRECTORY_NAME / "python", "-m", "pip"]
    run_step("install uv", *pip, "install", "--quiet", "--constraint", CONSTRAINTS, "uv")
    return directory / BIN_DIRECTORY_NAME / "uv"


def has_python_version(version: str) -> bool:
    command = [str(ENVIRONMENT / BIN_DIRECTORY_NAME / "python"), "--version"]
    try:
        return subprocess.check_output(command, text=True).startswith(f"Python {version}.")
    except (OSError, subprocess.CalledProcessError):
        return False


def install_project() -> None:
    """Install the project and its test tools, unless the input files are unchanged."""
    input_paths = [ROOT / name for name in ("pyproject.toml", CONSTRAINTS, ".python-version")]
    contents = b"".join(path.read_bytes() for path in input_paths)
    digest = hashlib.sha256(bytes(ROOT) + contents).hexdigest()
    digest_path = ENVIRONMENT / "installed-from"
    if digest_path.exists() and digest_path.read_text() == digest:
        return
    version = (ROOT / ".python-version").read_text().strip()
    with tempfile.TemporaryDirectory() as directory:
        uv = install_uv(Path(directory))
        if not has_python_version(version):
            arguments = ["venv", "--clear", "--python", version, ENVIRONMENT]
            run_step(f"find or download Python {version}", uv, *arguments)
        arguments = ["pip", "install", "--python", ENVIRONMENT, "--compile-bytecode"]
        arguments += ["--constraints", CONSTRAINTS, "--build-constraints", CONSTRAINTS]
        run_step("install actionspan", uv, *arguments, "--editable", ".[dev]")
    digest_path.write_text(digest)


def run_program(name: str, arguments: list[str]) -> None:
    program = str(ENVIRONMENT / BIN_DIRECTORY_NAME / name)
    try:
        if os.name == "nt":  # where exec returns before the program has finished
            sys.exit(subprocess.call([program, *arguments]))
        # Replacing this process lets signals reach the program.
        os.execv(program, [program, *arguments])
    except FileNotFoundError:
        sys.exit(f"There is no program {name!r} in {ENVIRONMENT / BIN_DIRECTORY_NAME}.")


def main() -> None:
    try:
        install_project()
        if len(sys.argv) > 1:
            run_program(sys.argv[1], sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
