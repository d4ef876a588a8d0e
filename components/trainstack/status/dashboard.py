"""`status` and `status --watch`, fitted to a terminal's size. Only they import it, and so rich."""

import sys
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Group
from rich.text import Text

from trainstack.findings import one_line
from trainstack.output import as_text
from trainstack.status import tables
from trainstack.status.overview import Overview
from trainstack.status.tables import Table

#: The columns that give way on a narrow terminal, the first first.
_DISPENSABLE = (
    *("cause", "from", "gpu-hours", "namespace", "cost", "restarts", "by", "waiting", "for", "gpus", "jobs"),
    *("age", "pods", "place", "start", "reserved", "out of service", "silent"),
)
#: The columns that are cut short once no more can go.
_ELASTIC = ("job", "state", "team", "node", "pool", "gpus in use")
_FIGURES = ("gpu-hours", "cost", "restarts")
_STYLES = {
    "running|complete": "green",
    "queued|starting|cordoned|tainted": "yellow",
    "stuck|failed|unreachable|not-ready|unhealthy": "bold red",
    "held|suspended|absent": "dim",
}
_GAP = 2
#: With less room than this beside the other columns, a job's detail gets a line of its own.
_LEAST_DETAIL = 45
_LEAST_COLUMN = 6
#: The most lines that a detail takes on the screen of `--watch`.
_DETAIL_LINES = 4
_NO_LIMIT = sys.maxsize
#: The lines that are kept for the heading, the jobs and the notes.
_LEAST_FOR_JOBS = 10


def screen(overview: Overview | None, problem: str | None, size: tuple[int, int], *, expand: bool) -> Group:
    """Lay out the last overview that was read, under the reason why there is no newer one."""
    width, height = size
    lines = [_heading(overview)]
    if problem:
        lines += (Text(line, "bold red") for line in _wrapped(_plain(problem), width, 3))
    if overview:
        pools = _block(tables.pools(overview, bar_width=max(5, min(20, width // 5))), width, height // 5)
        teams = _block(tables.teams(overview), width, height // 4)
        nodes = _block(tables.nodes(overview), width, height // 5, detail_lines=0)
        # On a low terminal they give way to the jobs.
        choices = (pools + teams + nodes, pools + nodes, pools)
        summary = next((each for each in choices if height - len(each) >= _LEAST_FOR_JOBS), [])
        notes = [Text(_plain(note), "dim") for note in _footnotes(overview)]
        room = height - len(lines) - len(summary) - len(notes)
        table = tables.jobs(overview, expand=expand, by_urgency=True)
        lines += [*summary, *(_block(table, width, room) or [Text(), Text("No jobs.")]), *notes]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Group(*lines[:height])


def page(overview: Overview, width: int, *, expand: bool) -> list[Text]:
    """Lay out all that plain `status` prints. Details are whole, and go below their rows where they must."""
    lines: list[Text] = []
    for table in tables.of_overview(overview, expand=expand):
        if table.rows:
            lines += [*_block(table, width, _NO_LIMIT, detail_lines=_NO_LIMIT)[1:], Text()]
    lines += (Text(as_text.printable(line)) for line in tables.last_lines(overview))
    for note in tables.notes(overview):
        lines += map(Text, _wrapped(_plain(note), width, _NO_LIMIT))
    return lines


def _wrapped(text: str, width: int, most_lines: int) -> list[str]:
    """Break a text between words. Without a limit, a command at its end gets a line of its own, fit to copy."""
    words, kubectl, arguments = text.partition(" kubectl ") if most_lines == _NO_LIMIT else (text, "", "")
    lines = textwrap.wrap(
        words, max(width, 10), max_lines=most_lines, placeholder=" …", break_on_hyphens=False
    )
    return [*lines, f"kubectl {arguments}"] if kubectl else lines


def _plain(text: str) -> str:
    return as_text.printable(one_line(text)).replace("\t", " ")


def _heading(overview: Overview | None) -> Text:
    if overview is None:
        return Text("Reading the cluster. Ctrl-C quits.", "dim")
    read_at = f"  as of {overview.time.astimezone():%H:%M:%S}  Ctrl-C quits"
    return Text.assemble((_plain(overview.plan.spec.cluster.name), "bold"), (read_at, "dim"))


def _footnotes(overview: Overview) -> list[str]:
    notes = [f"Not yours to read: {', '.join(overview.hidden_teams)}"] if overview.hidden_teams else []
    if any(job.used.lacks_hours or (job.used.gaps and job.used.cost) for job in overview.jobs):
        notes.append("+ is a lower bound; plain `status` says why")
    return notes


def _block(table: Table, width: int, height: int, detail_lines: int = _DETAIL_LINES) -> list[Text]:
    """A blank line, the titles, and as many rows as fit the height, with a count of the rest."""
    if not table.rows:
        return []
    room = max(height - 2, 2)
    rows = [{title: _plain(cell) for title, cell in row.items()} for row in table.rows[:room]]
    widths = _widths([title for title in table.header if title != "detail"], rows, width)
    has_details = any(row.get("detail") for row in rows)
    if has_details and (spare := width - sum(widths.values()) - _GAP * len(widths)) >= _LEAST_DETAIL:
        widths["detail"] = spare
    body: list[Text] = []
    shown = 0
    for row in rows:
        detail = row.get("detail", "")
        is_beside = cell_len(detail) <= widths.get("detail", 0) or not detail_lines
        lines = [_line(row if is_beside else row | {"detail": ""}, widths)]
        is_last = shown + 1 == len(table.rows)
        if not is_beside:
            left = max(room - len(body) - 1 - (not is_last), 1)
            most = detail_lines if height == _NO_LIMIT else min(detail_lines, left)
            lines += (Text(f"  {line}", "dim") for line in _wrapped(detail, width - 2, most))
        if len(body) + len(lines) > room - (not is_last):
            break
        body += lines
        shown += 1
    if shown < len(table.rows):
        body.append(Text(f"and {len(table.rows) - shown:,} more", "dim"))
    titles = _line({title: title.upper() for title in widths}, widths)
    titles.stylize("bold")
    return [Text(), titles, *body]


def _widths(header: Sequence[str], rows: Sequence[dict[str, str]], width: int) -> dict[str, int]:
    """The columns that fit, each with its width."""
    widths = {
        title: max(len(title), *(cell_len(row[title]) for row in rows))
        for title in header
        if any(row[title] for row in rows)
    }

    def excess() -> int:
        return sum(widths.values()) + _GAP * (len(widths) - 1) - width

    # One long name must not cost every row its other columns.
    for title in ("job", "state"):
        if title in widths and excess() > 0:
            widths[title] = max(min(widths[title], width * 2 // 5), widths[title] - excess())
    for title in _DISPENSABLE:
        if excess() > 0:
            widths.pop(title, None)
    for title in _ELASTIC:
        if title in widths and excess() > 0:
            widths[title] = max(_LEAST_COLUMN, widths[title] - excess())
    return widths


def _line(row: dict[str, str], widths: dict[str, int]) -> Text:
    cells = []
    for title, width in widths.items():
        cell = Text(row[title])
        if title == "state":
            for words, style in _STYLES.items():
                cell.highlight_regex(words, style)
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if title in _FIGURES else "left", width)
        cells.append(cell)
    line = Text(" " * _GAP).join(cells)
    line.rstrip()
    return line
