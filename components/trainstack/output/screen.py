"""What a program's output would show on a terminal, as rows of text.

Only what progress bars use is obeyed: carriage returns, backspaces, moves of the cursor, erasing a line, and
colours. Any other control character stays in the text, for `printable` to escape.

A log holds two streams, which are out of step. tqdm wipes its bar on one before it prints a line on the other,
but in the log that line often comes in the middle of the bar's row. It is then moved above the bar.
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
#: How a bar of tqdm's ends, as in [00:02<00:06, 4.96it/s, loss=2], with its padding.
_END_OF_BAR = re.compile(r"\[[0-9:]{5,12}(<[0-9:?]{1,12})?, [^][/]{1,30}/[^][]{1,500}\] *")
#: containerd passes an unfinished line on in pieces of so many bytes. The other stream's lines come between them.
_PIECE_BYTES = 16384
#: The bytes that are not UTF-8, as `surrogateescape` decodes them.
NOT_TEXT = re.compile("[\udc80-\udcff]")
_SPLIT_CHARACTER = re.compile(rf"{NOT_TEXT.pattern}+\Z")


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

    def part(self, start: int, end: int | None = None) -> "ScreenRow":
        """A copy of some of its characters."""
        return ScreenRow(self.text[start:end], self.styles[start:end], self.is_bar)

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
        #: The bar of tqdm's that is being drawn over, and the column at which a piece has ended since.
        self._last_bar: ScreenRow | None = None
        self._end_of_piece: int | None = None
        self._has_own_suffix = self._has_moved = False
        self._bytes_of_line = 0

    def write(self, output: str) -> list[ScreenRow]:
        """Take more output, which may end anywhere, and return the rows that have become final."""
        output, self._unfinished = self._unfinished + output, ""
        if unfinished := _UNFINISHED_CONTROL.search(output, max(len(output) - 50, 0)):
            output, self._unfinished = output[: unfinished.start()], unfinished[0]
        final: list[ScreenRow] = []
        for index, part in enumerate(_CONTROL.split(output)):
            size = len(part) if part.isascii() else len(part.encode(errors="surrogateescape"))
            if index % 2 and part != "\n":
                self._obey(part)
            elif part and part != "\n":
                self._note_end_of_piece(part, size)
                self._put(part)
            self._bytes_of_line = 0 if part == "\n" else self._bytes_of_line + size
            if part == "\n" or self._column > _LONGEST_ROW:
                final += self._take_intruder() or self._newline()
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
        if self._has_moved and self._column and _is_tqdm_bar(row.text):
            # tqdm itself would return to the row's start first.
            self._column, self._has_own_suffix = len(row.text), False
        self._has_moved = False
        if NOT_TEXT.match(text) and self._column:
            # The end of a piece has split a character.
            begun = _SPLIT_CHARACTER.search(row.text[max(self._column - 3, 0) : self._column])
            start = begun[0] if begun else ""
            text = (start + text).encode(errors="surrogateescape").decode(errors="surrogateescape")
            self._column -= len(start)
        row.put(self._column, text, ";".join(self._styles))
        row.is_bar = self._draws_bar
        self._column += len(text)
        self._wrote_blanks |= text.isspace()
        self._wrote_text |= not text.isspace()

    def _note_end_of_piece(self, text: str, size: int) -> None:
        left = -self._bytes_of_line % _PIECE_BYTES
        if self._last_bar and left < size:
            before = text.encode(errors="surrogateescape")[:left].decode(errors="surrogateescape")
            self._end_of_piece = self._column + len(before)

    def _take_intruder(self) -> list[ScreenRow]:
        """At a newline, take from a bar's row the line of the other stream that has run into it, if one has."""
        row = self.rows[self._row]
        if not row.is_bar or self._has_own_suffix or self._has_moved:
            return []
        written = row.text[: self._column]
        if found := _END_OF_BAR.search(written):
            start, bar = found.end(), row.part(0, found.end())
        elif self._last_bar and self._end_of_piece is not None:
            start, bar = self._end_of_piece, self._last_bar
            bar.text = written[:start] + bar.text[start:]
            bar.styles = []
        elif self._last_bar and written.startswith(" " * len(self._last_bar.text.rstrip())):
            start, bar = len(written) - len(written.lstrip()), self._last_bar
        else:
            return []
        if not written[start:].strip():
            return []
        intruder = row.part(start, self._column)
        self.rows[self._row], self._column, self._end_of_piece = bar, start, None
        self._wrote_text = bool(written[:start].strip())
        return [intruder]

    def _obey(self, control: str) -> None:
        row, parameter, action = self.rows[self._row], control[2:-1], control[-1]
        if action == "\r":
            # tqdm wipes its bar with blanks before it prints a line in its place.
            is_wiped = self._wrote_blanks and not self._wrote_text and row.text.isspace()
            if is_wiped:
                row.cut(0)
            self._last_bar = row.part(0) if _is_tqdm_bar(row.text) else None
            self._has_own_suffix = not self._last_bar and bool(_END_OF_BAR.search(row.text))
            self._end_of_piece, self._has_moved = None, False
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
        self._last_bar, self._has_moved = None, True
        if steps < 0:
            self._newlines_since_move_up = 0

    def _newline(self) -> list[ScreenRow]:
        left = self.rows[self._row]
        is_plain = not left.is_bar and (bool(left.text) or self._row == 0)
        self._row, self._column = self._row + 1, 0
        self._draws_bar = self._wrote_blanks = self._wrote_text = False
        self._last_bar, self._has_own_suffix, self._has_moved = None, False, False
        self._newlines_since_move_up += 1
        if self._row == len(self.rows):
            self.rows.append(ScreenRow())
        return self._release(self._row if is_plain else min(max(len(self.rows) - _MOST_ROWS, 0), self._row))

    def _release(self, count: int) -> list[ScreenRow]:
        final, self.rows = self.rows[:count], self.rows[count:]
        self._row -= count
        return [row for row in final if not row.is_stand_in]


def _is_tqdm_bar(text: str) -> bool:
    found = _END_OF_BAR.search(text)
    return found is not None and found.end() == len(text)
