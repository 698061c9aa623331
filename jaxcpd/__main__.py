"""`python -m jaxcpd` is the `jaxcpd` command."""

import sys

from jaxcpd.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
