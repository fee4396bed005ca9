"""The entry point of `gnndask` and `python -m gnndask`."""

import sys

from gnndask.errors import InputError


def main() -> None:
    try:
        import gnndask.training  # noqa: F401  # it refuses Windows, where the commands may not load
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from gnndask.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
