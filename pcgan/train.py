"""`python -m pcgan.train`, the same as `pcgan train`."""

import sys

from pcgan.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
