"""Python runs this at start-up in every subprocess of a test, because this folder is on PYTHONPATH."""

import loopback_only

loopback_only.install()
