import time

from structlog.testing import capture_logs

from trimtab.control.loop_events import Trouble
from trimtab.control.outputs.log import LogObserver


def test_a_failure_is_warned_of_once_but_again_if_it_is_still_there_much_later(monkeypatch):
    observer = LogObserver()
    with capture_logs() as logs:
        for seconds in (0, 10, 86400):
            monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: 1000 + seconds)
            observer.on_event(Trouble(source="cloudProviderError", message="could not list groups"))
            if seconds == 10:
                assert [line["log_level"] for line in logs].count("warning") == 1
    assert [line["log_level"] for line in logs].count("warning") == 2
