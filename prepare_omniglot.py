"""Download Omniglot if need be and write its rotated images: the same as `few-shot prepare`."""

import sys

from few_shot.prepare.__main__ import main

if __name__ == "__main__":
    sys.exit(main())
