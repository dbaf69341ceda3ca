import time

from support.box import save

from omx.system import crash_log


def test_failures_are_read_back_newest_first_and_their_text_stays_text(box):
    folder = box.journal.parent
    crash_log.record(folder, "hook", OSError(28, "No space left on device", "/a"))
    forged = "\x1b[2J\n2020-01-01T00:00:00.000Z\t1\tforged\tentry"
    path = crash_log.record(folder, "omx cancel", ValueError(forged))

    newer, older = crash_log.recent(folder)
    assert (older.source, older.message) == ("hook", "/a: No space left on device")
    assert newer.message.startswith("ValueError: \\x1b[2J")
    assert (b"\x1b" in path.read_bytes(), path.stat().st_mode & 0o077) == (False, 0)
    assert crash_log.recent(folder, since=time.time() + 1) == []


def test_the_log_is_capped_and_keeps_the_newest(box):
    for number in range(60):
        path = crash_log.record(box.home, "hook", ValueError(f"{number} " + "x" * 10_000))
    assert path.stat().st_size <= crash_log.SIZE_LIMIT
    assert crash_log.recent(box.home)[0].message.startswith("ValueError: 59 ")


def test_a_log_that_cannot_be_written_is_no_second_failure(box):
    folder = save(box.home / "file", "") / "state"
    assert crash_log.record(folder, "hook", ValueError()) is None
    assert crash_log.recent(folder) == []
