"""Print the output of many containers together, each row under its container's name."""

import os
import shutil
import sys
import time
from itertools import groupby

from trainstack.output.as_text import printable
from trainstack.output.screen import NOT_TEXT, Screen, ScreenRow

#: A bar above the cursor is taken to have ended once its program has left it alone for so long.
_PAUSE_SECONDS = 2
_FRAME_SECONDS = 0.1
_MOST_WAITING_LINES = 1000


class LogPrinter:
    """Prints each row once it is final, so a pipe gets only a bar's last state.

    While it follows on a terminal, the rows that may still change are drawn below those, over and over.
    """

    def __init__(self, *, follow: bool) -> None:
        is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._is_live = follow and is_terminal
        self._has_colours = is_terminal and not os.environ.get("NO_COLOR")
        self._screens: dict[str, Screen] = {}
        #: By source that has rows above its cursor, when the first of them was left.
        self._held_since: dict[str, float] = {}
        self._waiting: list[str] = []
        self._drawn: list[str] = []
        self._next_frame = 0.0

    def write(self, source: str, output: str) -> None:
        """Take more of a container's output."""
        screen = self._screens.get(source) or self._screens.setdefault(source, Screen())
        final = screen.write(output)
        if final or len(screen.rows) == 1:
            self._held_since.pop(source, None)
        if len(screen.rows) > 1:
            self._held_since.setdefault(source, time.monotonic())
        self._add(source, final)
        if len(self._waiting) > _MOST_WAITING_LINES or time.monotonic() > self._next_frame:
            self._draw()

    def end(self, source: str) -> None:
        """Print what is left of a container's output."""
        self._held_since.pop(source, None)
        if screen := self._screens.pop(source, None):
            self._add(source, screen.close())

    def catch_up(self) -> None:
        """Show all that has come. Call it whenever no more output is waiting."""
        for source, since in self._held_since.items():
            if time.monotonic() > since + _PAUSE_SECONDS:
                self._add(source, self._screens[source].pause())
        self._draw()

    def say(self, message: str) -> None:
        """Print a message of our own on standard error, in its place among the rows."""
        self._draw(with_live_rows=False)
        print(printable(f"trainstack: {message}"), file=sys.stderr)

    def close(self) -> None:
        """Print all remaining rows as they are now."""
        for source in list(self._screens):
            self.end(source)
        self._draw()

    def _add(self, source: str, rows: list[ScreenRow]) -> None:
        self._waiting += (self._line(source, row) for row in rows)

    def _line(self, source: str, row: ScreenRow) -> str:
        text = row.text.rstrip(" ") if row.is_bar else row.text
        text = text if text.isascii() else NOT_TEXT.sub("\ufffd", text)
        if not (self._has_colours and any(row.styles)):
            return printable(f"[{source}] {text}")
        line, start = f"[{source}] ", 0
        for style, run in groupby(row.styles[: len(text)]):
            end = start + len(list(run))
            part = printable(text[start:end])
            line, start = line + (f"\x1b[{style}m{part}\x1b[0m" if style else part), end
        return line

    def _draw(self, *, with_live_rows: bool = True) -> None:
        live = self._live_lines() if self._is_live and with_live_rows else []
        if self._waiting or live != self._drawn:
            erase = f"\x1b[{len(self._drawn)}A\r\x1b[J" if self._drawn else ""
            final, changing = ("".join(f"{line}\n" for line in lines) for lines in (self._waiting, live))
            self._waiting, self._drawn = [], live
            sys.stdout.write(erase + final + changing)
        sys.stdout.flush()
        self._next_frame = time.monotonic() + _FRAME_SECONDS

    def _live_lines(self) -> list[str]:
        """The rows that may change, each on one row of the terminal, so that they can be erased."""
        width, height = shutil.get_terminal_size()
        rows = [
            (source, row)
            for source in sorted(self._screens)
            for row in self._screens[source].rows
            if row.text
        ]
        room = max(height // 2, 1)
        lines = [
            _fitted(self._line(source, _shortened(row, width)), width - 1) for source, row in rows[:room]
        ]
        return [*lines, f"... and {len(rows) - room} more"[: width - 1]] if len(rows) > room else lines


def _shortened(row: ScreenRow, width: int) -> ScreenRow:
    """Enough of a row's two ends to fill the terminal's width."""
    if len(row.text) <= 2 * width:
        return row
    return ScreenRow(
        row.text[:width] + row.text[-width:], row.styles[:width] + row.styles[-width:], row.is_bar
    )


def _fitted(line: str, width: int) -> str:
    """Cut the middle out of a line that is too wide. A bar has its figures at the end."""
    if len(line) * 2 <= width and "\t" not in line:
        return line
    from rich.console import Console
    from rich.text import Text

    text = Text.from_ansi(line.replace("\t", " "))
    if text.cell_len > width:
        start, end = text[: width // 2], text[len(text) - width // 2 :]
        start.truncate(width // 2)
        while end.cell_len > width - start.cell_len - 1 and end:
            end = end[1:]
        text = start + "~" + end
    if not text.spans:
        return text.plain
    segments = text.render(Console())
    return "".join(each.style.render(each.text) if each.style else each.text for each in segments)
