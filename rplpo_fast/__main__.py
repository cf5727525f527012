import sys

from rplpo_fast.cli import main

sys.exit(main())
