"""RE2 on bytes. It matches in linear time, and releases the GIL while it does."""

import re
from typing import cast

import re2

type ByteRegex = re.Pattern[bytes]  # the interface that RE2's patterns implement


def compile_byte_regex(pattern: bytes) -> ByteRegex:
    """Compile `pattern` for data with one byte for each character. Groups do not capture."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    return cast(ByteRegex, re2.compile(pattern, options))
