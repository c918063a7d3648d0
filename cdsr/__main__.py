"""`python -m cdsr`, which is how `torchrun` and `accelerate launch` start the command."""

from .cli.main import main

raise SystemExit(main())
