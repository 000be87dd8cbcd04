"""Dynamic resource allocation, as the scheduler does it. `ledger.py` is the way in."""
