"""`python -m xpdeval` is the command line."""

import sys

from xpdeval.cli import main

if __name__ == "__main__":
    sys.exit(main())
