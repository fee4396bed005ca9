"""The entry point of `gnndask` and `python -m gnndask`."""

import sys

from gnndask.errors import InputError
from gnndask.systems import refuse_windows


def main() -> None:
    try:
        refuse_windows()  # before the commands are imported, which may fail there
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from gnndask.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
