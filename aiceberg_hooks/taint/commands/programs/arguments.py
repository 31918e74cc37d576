"""Parsing of a program's arguments into options and operands."""

from collections.abc import Sequence
from typing import NamedTuple


class ParsedArguments(NamedTuple):
    """The options and operands of one invocation."""

    options: list[tuple[str, str]]  # the name without dashes, and the value or ""
    operands: list[str]

    def get_values(self, names: str) -> list[str]:
        """Return the values of the options in the space-separated `names`, or abbreviating one."""
        known_names = names.split()
        return [
            value
            for name, value in self.options
            if name in known_names
            or (len(name) > 1 and any(k.startswith(name) for k in known_names))
        ]

    def has_option(self, names: str) -> bool:
        return bool(self.get_values(names))


def parse_arguments(
    arguments: Sequence[str], value_options: str = "", *, stop_at_operand: bool = False
) -> ParsedArguments:
    """Parse `arguments` as getopt does, but accept any option.

    Args:
        arguments: The arguments after the program's name.
        value_options: The space-separated names of the options that take a value.
        stop_at_operand: Everything from the first operand on is an operand.
    """
    parsed, value_names, remaining = ParsedArguments([], []), value_options.split(), iter(arguments)
    for argument in remaining:
        if argument == "--":
            parsed.operands.extend(remaining)
        elif argument.startswith("--"):
            name, separator, value = argument[2:].partition("=")
            takes_next = name in value_names and not separator
            parsed.options.append((name, next(remaining, "") if takes_next else value))
        elif argument.startswith("-") and argument != "-":
            for index, name in enumerate(argument[1:], start=2):
                if name in value_names:
                    parsed.options.append((name, argument[index:] or next(remaining, "")))
                    break
                parsed.options.append((name, ""))
        else:
            parsed.operands.extend([argument, *remaining] if stop_at_operand else [argument])
    return parsed
