"""What a program's output would show on a terminal, as rows of text.

Only what progress bars use is obeyed: carriage returns, backspaces, moves of the cursor, erasing a line, and
colours. Any other control character stays in the text, for `printable` to escape.
"""

import re
from dataclasses import dataclass, field

_CONTROL = re.compile(r"([\r\n\b]|\x1b\[(?:[0-9]{0,4}[ABGK]|[0-9;:]{0,40}m|\?25[hl]))")
_UNFINISHED_CONTROL = re.compile(r"\x1b(\[[0-9;:?]{0,40})?\Z")
#: How far back the cursor can go. A row that is further up is final.
_MOST_ROWS = 24
#: A longer row is broken, so that output without a newline takes bounded memory.
_LONGEST_ROW = 1 << 20
_FURTHEST_COLUMN = 1000
#: So many settings of colour since the last reset are kept.
_MOST_STYLES = 8


@dataclass
class ScreenRow:
    """One row of a screen."""

    text: str = ""
    #: For each character, the parameters of the escape sequence that colours it. Empty if none has any.
    styles: list[str] = field(default_factory=list)
    #: Whether it was drawn over itself, and so may be again after its newline.
    is_bar: bool = False
    #: Whether it only stands for a row above the screen, to which the cursor has moved.
    is_stand_in: bool = False

    def put(self, column: int, text: str, style: str) -> None:
        """Write over the characters from a column on."""
        end, padded = column + len(text), self.text.ljust(column)
        if style or self.styles:
            self.styles += [""] * (len(padded) - len(self.styles))
            self.styles[column:end] = [style] * len(text)
        self.text, self.is_stand_in = padded[:column] + text + padded[end:], False

    def cut(self, column: int) -> None:
        """Erase the characters from a column on."""
        self.text, self.styles = self.text[:column], self.styles[:column]


class Screen:
    """The last rows of one program's output, which it may still change.

    A row of plain text is final at its newline. A bar's is not: nested bars move down a row and up again.
    """

    def __init__(self) -> None:
        self.rows = [ScreenRow()]
        self._row = self._column = 0
        self._styles: list[str] = []
        self._unfinished = ""
        #: Since the last newline or carriage return: whether the text will be a bar's, and what was written.
        self._draws_bar = self._wrote_blanks = self._wrote_text = False
        self._newlines_since_move_up = _MOST_ROWS

    def write(self, output: str) -> list[ScreenRow]:
        """Take more output, which may end anywhere, and return the rows that have become final."""
        output, self._unfinished = self._unfinished + output, ""
        if unfinished := _UNFINISHED_CONTROL.search(output, max(len(output) - 50, 0)):
            output, self._unfinished = output[: unfinished.start()], unfinished[0]
        final: list[ScreenRow] = []
        for index, part in enumerate(_CONTROL.split(output)):
            if index % 2 and part != "\n":
                self._obey(part)
            elif part and part != "\n":
                self._put(part)
            if part == "\n" or self._column > _LONGEST_ROW:
                final += self._newline()
        return final

    def pause(self) -> list[ScreenRow]:
        """Give up the rows above the cursor, as nothing has come back to them; but not those of nested bars."""
        return self._release(self._row) if self._newlines_since_move_up > 1 else []

    def close(self) -> list[ScreenRow]:
        """End the output, and return the remaining rows."""
        if self._unfinished:
            self._put(self._unfinished)
        self._unfinished = ""
        while self.rows and not self.rows[-1].text.strip() and len(self.rows) > self._row:
            self.rows.pop()
        final = self._release(len(self.rows))
        self.rows, self._row, self._column = [ScreenRow()], 0, 0
        return final

    def _put(self, text: str) -> None:
        row = self.rows[self._row]
        if row.is_bar and not self._draws_bar and not self._column:
            # A line of the other stream. The log's two streams are out of step, so the bar's wiping comes later.
            row.cut(0)
        row.put(self._column, text, ";".join(self._styles))
        row.is_bar = self._draws_bar
        self._column += len(text)
        self._wrote_blanks |= text.isspace()
        self._wrote_text |= not text.isspace()

    def _obey(self, control: str) -> None:
        row, parameter, action = self.rows[self._row], control[2:-1], control[-1]
        if action == "\r":
            # tqdm wipes its bar with blanks before it prints a line in its place.
            is_wiped = self._wrote_blanks and not self._wrote_text and row.text.isspace()
            if is_wiped:
                row.cut(0)
            self._column, self._draws_bar = 0, not is_wiped
            self._wrote_blanks = self._wrote_text = False
        elif action == "\b":
            self._column, self._draws_bar = max(self._column - 1, 0), True
        elif action == "m":
            is_reset = parameter.partition(";")[0] in ("", "0", "00")
            kept = [] if is_reset else self._styles[1 - _MOST_STYLES :]
            self._styles = [*kept, parameter] if parameter.strip("0") else []
        elif action == "K" and parameter == "1":
            row.put(0, " " * self._column, "")
        elif action == "K":
            row.cut(0 if parameter == "2" else self._column)
        elif action == "G":
            self._column, self._draws_bar = min(max(int(parameter or 1) - 1, 0), _FURTHEST_COLUMN), True
        elif action in "AB":
            steps = min(int(parameter or 1), _MOST_ROWS)
            self._move(-steps if action == "A" else steps)

    def _move(self, steps: int) -> None:
        wanted, room = self._row + steps, max(_MOST_ROWS - len(self.rows), 0)
        above = min(max(-wanted, 0), room)
        below = min(max(wanted + 1 - len(self.rows), 0), room)
        self.rows[:0] = [ScreenRow(is_stand_in=True) for _ in range(above)]
        self.rows += [ScreenRow() for _ in range(below)]
        self._row, self._draws_bar = min(max(wanted, 0), len(self.rows) - 1), True
        if steps < 0:
            self._newlines_since_move_up = 0

    def _newline(self) -> list[ScreenRow]:
        left = self.rows[self._row]
        is_plain = not left.is_bar and (bool(left.text) or self._row == 0)
        self._row, self._column = self._row + 1, 0
        self._draws_bar = self._wrote_blanks = self._wrote_text = False
        self._newlines_since_move_up += 1
        if self._row == len(self.rows):
            self.rows.append(ScreenRow())
        return self._release(self._row if is_plain else min(max(len(self.rows) - _MOST_ROWS, 0), self._row))

    def _release(self, count: int) -> list[ScreenRow]:
        final, self.rows = self.rows[:count], self.rows[count:]
        self._row -= count
        return [row for row in final if not row.is_stand_in]
