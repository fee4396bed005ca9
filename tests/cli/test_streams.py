import json

from tests.cli.commands import PATIENCE, started


def test_training_outlasts_the_reader_of_its_output(tmp_path):
    with started("train", "demo", "--epochs", 20, "--out", tmp_path) as process:
        process.stdout.close()
        process.stderr.close()
        assert process.wait(PATIENCE) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["ending"], summary["epochs"]) == ("epochs", 20)
