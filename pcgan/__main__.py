"""`python -m pcgan`, the same as `pcgan`."""

from pcgan.cli import main

if __name__ == "__main__":
    main()
