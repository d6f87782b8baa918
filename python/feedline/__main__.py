import sys

from feedline._cli import main

sys.exit(main())
