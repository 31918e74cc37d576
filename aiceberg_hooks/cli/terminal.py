"""Exit codes, and terminal output of untrusted text."""

EXIT_PASSED, EXIT_FAILED, EXIT_ERROR = 0, 1, 3  # argparse exits with 2


def escape_control_characters(text: str) -> str:
    """Escape the non-printable characters of `text`, which could be terminal commands."""
    return "".join(
        character if character.isprintable() or character in "\n\t" else ascii(character)[1:-1]
        for character in text
    )


def format_line(text: str, width: int = 60) -> str:
    """Escape `text`, collapse its whitespace and truncate it to `width` characters."""
    line = escape_control_characters(" ".join(text[: 20 * width].split()))
    return line if len(line) <= width else line[: width - 3] + "..."
