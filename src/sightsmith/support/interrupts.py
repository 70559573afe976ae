"""Deferring Ctrl-C and SIGTERM, so that work can stop at a safe point."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The signals that a terminal sends to all its processes. Windows has Ctrl-Break as well as Ctrl-C. That is also the
# only way for another program to ask one process to stop there, since SIGTERM kills it at once.
KEYBOARD_SIGNALS = [signal.SIGINT]
if sys.platform == "win32":
    KEYBOARD_SIGNALS.append(signal.SIGBREAK)


def ignore_keyboard_signals() -> None:
    """Make a worker process ignore Ctrl-C, which reaches it too. Training needs its workers until it has saved."""
    for signal_number in KEYBOARD_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Record Ctrl-C and SIGTERM instead of acting on them, and yield the list to which their numbers are added.

    A second Ctrl-C raises `KeyboardInterrupt` at once, which is safe because writes are atomic.
    """
    signals: list[int] = []

    def record(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal.SIGINT in signals:
            raise KeyboardInterrupt
        signals.append(signal_number)

    previous_handlers = {}
    # Python lets only the main thread set handlers. On any other, the list stays empty.
    if threading.current_thread() is threading.main_thread():
        for signal_number in (*KEYBOARD_SIGNALS, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(signal_number, record)
    try:
        yield signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Let a block finish before a Ctrl-C or SIGTERM that arrives during it takes effect."""
    with deferred_signals() as signals:
        yield
    if signals:
        signal.raise_signal(signals[0])
