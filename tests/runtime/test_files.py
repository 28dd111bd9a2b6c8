import os
import stat
import subprocess
import sys
import time
import types

import pytest

from fastq.runtime import files
from fastq.runtime.files import replacing

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither these locks nor these modes")

# It runs the one module, which starts far sooner than the package.
WRITER = """
import runpy, sys
with runpy.run_path(sys.argv[1])["replacing"](sys.argv[2]):
    print(flush=True)
    sys.stdin.read()
"""


def write(path):
    with replacing(path) as file:
        file.write(b"new")


@posix_only
def test_a_partial_file_outlives_other_writes_only_while_its_writer_lives(tmp_path):
    line = [sys.executable, "-c", WRITER, files.__file__, tmp_path / "killed"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path / "other")
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        writer.kill()
    write(tmp_path / "other")
    assert os.listdir(tmp_path) == ["other"]


def test_two_writes_in_one_process_leave_each_other_alone(tmp_path):
    with replacing(tmp_path / "outer") as file:
        write(tmp_path / "inner")
        file.write(b"whole")
    assert (tmp_path / "outer").read_bytes() == b"whole"


def test_a_file_from_another_host_is_removed_only_once_it_is_old(tmp_path):
    young, old, mine = (tmp_path / f".{name}.partial" for name in ("a" * 32, "b" * 32, "notes"))
    for path in young, old, mine:
        path.touch()
    for path in old, mine:
        os.utime(path, (0, time.time() - 2 * files.ABANDONED_AFTER))
    write(tmp_path / "file")
    assert [path.exists() for path in (young, old, mine)] == [True, False, True]


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode_from_the_first_byte(tmp_path, mode):
    write(tmp_path / "file")
    (tmp_path / "file").chmod(mode)
    with replacing(tmp_path / "file") as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == mode


@posix_only
def test_a_new_file_has_the_usual_mode(tmp_path):
    write(tmp_path / "file")
    (tmp_path / "plain").touch()
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_without_locks_a_partial_file_is_removed_only_after_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "sys", types.SimpleNamespace(platform="win32"))
    left = tmp_path / f".{'a' * 32}.{files._HOST}.partial"
    left.touch()
    write(tmp_path / "file")
    assert left.exists()
    os.utime(left, (0, time.time() - 2 * files.CLOSING_TIME))
    write(tmp_path / "file")
    assert os.listdir(tmp_path) == ["file"]
