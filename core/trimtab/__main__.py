"""`python -m trimtab`."""

from trimtab.cli.main import trimtab

raise SystemExit(trimtab())
