"""Lets `python -m earpiece` stand for the `earpiece` command."""

from earpiece.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
