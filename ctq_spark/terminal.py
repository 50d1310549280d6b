"""What a run shows while it works."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)

# Control characters drive a terminal, and direction marks reorder what it shows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def text(value: object, style: str = "") -> Text:
    """A stranger's text, shown as text: no markup, and control characters spelled out."""
    return Text(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value)), style)


def note(message: str) -> None:
    console.print(text(message, "yellow"))


class Stages(dict[str, float]):
    """The seconds that each stage took. `with stages("Reading"):` shows a stage while it runs."""

    def __init__(self, quiet: bool = False) -> None:
        super().__init__()
        self._console = Console(quiet=True) if quiet else console

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self._console.status(name):
            yield
        seconds = time.perf_counter() - started
        self[name] = round(self.get(name, 0.0) + seconds, 2)
        self._console.print(f"{name:<44}{seconds:7.1f} s", style="dim")
