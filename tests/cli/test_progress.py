import re
import shlex
import shutil
import subprocess
import tempfile

import pytest

from gnndask.cli.progress import showing_epochs
from tests.cli.commands import COMMAND, wait_until


def lines_for(seconds, capsys, done=0):
    with showing_epochs(done + len(seconds)) as on_epoch:
        for epoch, took in enumerate(seconds, done + 1):
            record = {"epoch": epoch, "loss": 0.5, "train_seconds": took, "eval_seconds": 0}
            on_epoch(record | ({"val": {"accuracy": 0.25}} if epoch == 2 else {}))
    return capsys.readouterr().out.splitlines()


def test_the_first_epoch_does_not_count_towards_the_time_left(capsys):
    lines = lines_for([3] + [0.1] * 99, capsys)
    assert lines[0] == "epoch 2/100  loss 0.5000  val accuracy 25.0%  0:00:10 left"
    assert lines[-6] == "epoch 50/100  loss 0.5000  val accuracy 25.0%  0:00:05 left"
    assert len(lines) == 11


def test_nor_does_the_first_after_a_resume(capsys):
    assert lines_for([3, 1, 1], capsys, done=7)[0] == "epoch 9/10  loss 0.5000  0:00:01 left"


def test_a_long_first_epoch_is_shown_without_a_guess(capsys):
    assert lines_for([900, 60, 60], capsys)[:2] == [
        "epoch 1/3  loss 0.5000",
        "epoch 2/3  loss 0.5000  val accuracy 25.0%  0:01:00 left",
    ]
    assert lines_for([0.1], capsys) == ["epoch 1/1  loss 0.5000"]


def test_a_terminal_gets_one_bar_and_ctrl_c_gives_it_back(tmp_path, request):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    sockets = tempfile.TemporaryDirectory()  # a socket's path must be short
    request.addfinalizer(sockets.cleanup)

    def tmux(*arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{sockets.name}/tmux", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    def screen_with(pattern):
        return wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p"))).string

    train = shlex.join([*COMMAND, "train", "demo", "--epochs=100000", "--out=run"])
    script = f"trap : INT; LC_ALL=C.UTF-8 {train}; echo status $?; read line"
    tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", tmp_path, "sh", "-c", script)
    request.addfinalizer(lambda: tmux("kill-server"))
    screen_with(r"\d\d/100000 ")
    tmux("send-keys", "C-c")
    screen = screen_with("status 130")
    bar = r"━{10,} +\d+/100000 loss \d\.\d{4} +val accuracy \S+% +\d+:\d\d:\d\d left"
    assert len(re.findall(bar, screen)) == 1, screen
    assert "…" not in screen and "Stopped after epoch" in screen
    assert tmux("display", "-p", "#{cursor_flag}") == "1\n"
