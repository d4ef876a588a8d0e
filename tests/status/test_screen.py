"""Progress bars as a terminal shows them, and control characters that stay harmless."""

import io
import os
import random
import re
import sys

import pytest

from trainstack.output import log_printer
from trainstack.output.log_printer import LogPrinter
from trainstack.output.screen import Screen

#: What tqdm writes for transformers' Trainer: a bar, `write`, and an evaluation's bar below it.
TRAINER = (
    "\r  0%|    | 0/2\r 50%|██  | 1/2\r              \r{'loss': 2.5}\n\r 50%|██  | 1/2"
    "\n\r  0%| 0/3\x1b[A\n\r 33%| 1/3\x1b[A\n\r100%| 3/3\x1b[A\n\r         \x1b[A"
    "\r              \r{'eval_loss': 2}\n\r 50%|██  | 1/2\r100%|████| 2/2\ndone\n"
)


def shown(*pieces):
    screen = Screen()
    rows = [row for piece in pieces for row in screen.write(piece)] + screen.close()
    return [row.text.rstrip() for row in rows]


@pytest.mark.parametrize(
    ("output", "rows"),
    [
        ("a\n\nb", ["a", "", "b"]),
        ("a\r\nb\r\n", ["a", "b"]),
        ("10%\r20%\r30%\r", ["30%"]),
        ("a long line\rshort\n", ["shortg line"]),
        ("a long line\r\x1b[Kshort\n", ["short"]),
        ("a long line\x1b[2K\x1b[1Gshort\n", ["short"]),
        ("1/3\b\b\b2/3\n", ["2/3"]),
        ("\x1b[?25lhidden cursor\x1b[?25h\n", ["hidden cursor"]),
        (TRAINER, ["{'loss': 2.5}", "{'eval_loss': 2}", "100%|████| 2/2", "done"]),
        ("\router 1\n\n\rthird 1\x1b[A\x1b[A\n\n\rthird 2\x1b[A\x1b[A\router 2", ["outer 2", "", "third 2"]),
        # A log that begins in the middle of nested bars.
        ("\r1/9\x1b[A\n\r2/9\x1b[A\n\r3/9\x1b[A\n", ["3/9"]),
        ("kept\n\x1b[9999A\x1b[2Kcovers\n", ["kept", "covers"]),
        ("ends in \x1b[3", ["ends in \x1b[3"]),
    ],
)
def test_output_shows_as_on_a_terminal_wherever_it_is_cut(output, rows):
    assert shown(output) == shown(*output) == rows


def bar(step):
    return f"\r{step // 10:3}%|{'█' * (step // 100):10}| {step}/1000 [00:02<00:06,  4.96it/s]"


WIPE = f"\r{' ' * len(bar(999))}\r"


@pytest.mark.parametrize(
    "output",
    [
        f"{bar(1)}LOSS\n{WIPE}{bar(1)}",
        f"{bar(1)}{WIPE[:-1]}LOSS\n\r{bar(1)}",
        f"{bar(1)}{WIPE}LOSS\n{bar(1)}",
        f"{bar(1)}{WIPE}{bar(1)}LOSS\n",
        f"{bar(1)}\n{bar(7)}\x1b[ALOSS\n\n{WIPE[:-1]}\x1b[A",
    ],
)
def test_a_line_of_the_other_stream_goes_above_the_bar_whenever_it_comes(output):
    output += f"{bar(1000)}\n"
    assert shown(output) == shown(*output) == ["LOSS", bar(1000)[1:]]


def test_so_it_does_between_the_pieces_in_which_containerd_passes_a_bar_on():
    for padding in range(80):
        errors = (" " * padding + "".join(map(bar, range(1001))) + "\n").encode()
        pieces = [errors[start : start + 16384] for start in range(0, len(errors), 16384)]
        output = b"{'loss': 1}\n".join(pieces).decode(errors="surrogateescape")
        assert shown(output) == [*["{'loss': 1}"] * (len(pieces) - 1), bar(1000)[1:]], padding


def test_a_bar_with_words_of_its_own_at_the_end_stays_whole():
    assert shown(f"{bar(1)} lr 1{bar(2)} lr 2\n") == [f"{bar(2)[1:]} lr 2"]


def test_a_line_in_place_of_a_bar_is_final_at_once():
    assert [row.text for row in Screen().write("\r50%\r   \r{'loss': 1}\n\r50%")] == ["{'loss': 1}"]


def test_output_without_end_takes_bounded_room():
    screen = Screen()
    for output in ("x" * 65536, "\rbar\n" * 100, "\x1b[9999A", "\x1b[9999B", "\x1b[9999Gx", "\x1b[31mx"):
        for _ in range(40):
            screen.write(output)
        assert len(screen.rows) <= 25
        assert sum(len(row.text) + len("".join(row.styles)) for row in screen.rows) < 1_200_000


def printed(monkeypatch, act, *, terminal, follow=True, size=(40, 10)):
    output = io.StringIO()
    output.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setattr(log_printer.shutil, "get_terminal_size", lambda: os.terminal_size(size))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    act(LogPrinter(follow=follow))
    return output.getvalue()


def writes(*outputs, close=True):
    def act(printer):
        for source, text in outputs:
            printer.write(source, text)
            printer.catch_up()
        if close:
            printer.close()

    return act


def test_a_pipe_gets_the_last_state_of_each_bar_and_no_colours(monkeypatch):
    act = writes(("a", "\r1%"), ("b", "\r\x1b[32m5%\x1b[0m"), ("a", "\r2%"), ("b", "\r6%\nsaved\udcff\n"))
    assert printed(monkeypatch, act, terminal=False) == "[b] 6%\n[b] saved\ufffd\n[a] 2%\n"


def test_a_terminal_has_the_bars_below_the_lines_and_draws_them_again(monkeypatch):
    act = writes(("a", "\r1%"), ("b", "\x1b[1m\x1b[31mhot\x1b[0m!\n"), ("a", "\r2%"), close=False)
    erase = "\x1b[1A\r\x1b[J"
    assert printed(monkeypatch, act, terminal=True) == (
        f"[a] 1%\n{erase}[b] \x1b[1;31mhot\x1b[0m!\n[a] 1%\n{erase}[a] 2%\n"
    )


def test_the_bars_of_many_pods_fit_the_terminal(monkeypatch):
    bars = [(f"pod-{index:03}", "\r" + "漢" * 50 + " 7/9") for index in range(256)]
    frame = printed(monkeypatch, writes(*bars, close=False), terminal=True).split("\x1b[J")[-1].splitlines()
    assert frame[0] == "[pod-000] 漢漢漢漢 ~漢漢漢漢漢漢漢 7/9"
    assert frame[5:] == ["... and 251 more"]


def test_a_finished_bar_reaches_a_pipe_without_a_further_line(monkeypatch):
    monkeypatch.setattr(log_printer, "_PAUSE_SECONDS", -1)
    act = writes(("a", "\r1%\r100%\n"), ("b", "\router\n\rinner\x1b[A\n"), close=False)
    assert printed(monkeypatch, act, terminal=False) == "[a] 100%\n"


@pytest.mark.parametrize("terminal", [False, True])
def test_no_output_drives_the_terminal_or_a_runner(monkeypatch, terminal):
    parts = [*"\r\n\b\x1b[]0123;?mAKGJHhlcx \a\x9b\x0e\t", "\x1b[", "\x1b]52;c;", "\x1b[31m", "::", "##["]
    generator = random.Random(1)
    outputs = [("a", "".join(generator.choices(parts, k=30))) for _ in range(1000)]
    output = printed(monkeypatch, writes(*outputs), terminal=terminal)
    if terminal:
        output = re.sub(r"\x1b\[[0-9;:]*m|\x1b\[\d+A\r\x1b\[J", "", output)
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", output)
    assert terminal or not re.search(r"(?m)^(?!\[a\] )[^\n]|##\[", output)
    assert r"\x1b]52;c;" in output
