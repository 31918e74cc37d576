"""A measure of work that does not depend on the machine's speed."""

import sys


def count_calls(function, *args):
    """Return the number of profiler events in `function(*args)`."""
    call_count = 0

    def record_call(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(record_call)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return call_count
