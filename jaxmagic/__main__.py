"""`python -m jaxmagic`, the same as the `jaxmagic` command."""

from jaxmagic._src.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
