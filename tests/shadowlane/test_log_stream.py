import os

from harness.processes import wait_for
from shadowlane._log_stream import LogStream

LINE = "x" * 999 + "\n"


def test_a_stalled_reader_costs_bounded_lines_which_are_counted_and_reported():
    reading, writing = os.pipe()
    stream = LogStream(writing, 10_000, lambda lines: f"dropped {lines}\n")
    for _ in range(500):
        stream.write(LINE)
    assert stream.dropped > 400
    kept = reported = 0
    with open(reading) as lines:
        while kept + reported < 500:
            line = lines.readline()
            kept += line == LINE
            reported += 0 if line == LINE else int(line.removeprefix("dropped "))
    assert reported == stream.dropped


def test_a_dead_reader_and_a_full_disk_raise_nothing():
    reading, writing = os.pipe()
    os.close(reading)
    for descriptor in (writing, os.open("/dev/full", os.O_WRONLY)):
        stream = LogStream(descriptor, 10_000, str)
        print("half a pair: \ud800", file=stream, flush=True)
        wait_for(lambda stream=stream: stream.dropped == 1, every=0.001)
        os.close(descriptor)
