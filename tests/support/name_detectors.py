"""A custom detector of first names, in each form that `detector` accepts."""

import asyncio
import re

from aiceberg_hooks import detector


def find_names(text):
    return [match.span() for match in re.finditer(r"\b(Ingrid|Bo)\b", text)]


async def afind_names(text):
    await asyncio.sleep(0)
    return find_names(text)


NAME_DETECTORS = {
    "sync": detector("pii.name", action="mask")(find_names),
    "async": detector("pii.name", action="mask")(afind_names),
    "batch": detector("pii.name", action="mask", batch=True)(lambda t: list(map(find_names, t))),
}
