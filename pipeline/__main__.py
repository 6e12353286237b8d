"""The entry point of `pipeline` and `python -m pipeline`."""

import sys

from pipeline.shadowing import INSTALL_DIRECTORY, find_shadowing_file


def main() -> None:
    if find_shadowing_file():  # a command imports none of the user's modules
        sys.path.insert(0, str(INSTALL_DIRECTORY))
    from pipeline.cli.process import run_process

    run_process(sys.argv[1:])


if __name__ == "__main__":
    main()
