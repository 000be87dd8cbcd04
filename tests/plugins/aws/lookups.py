import threading

from tests.support.waiting import eventually


def await_lookups():
    """Wait until no provider in this process has a call to AWS under way in the background."""
    eventually(lambda: all(thread.name != "aws-lookup" for thread in threading.enumerate()), every=0.005)
