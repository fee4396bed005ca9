"""The GPU report, as a command in emulation, and the pieces that emulation does not reach."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from benchmarks.gpu_report import checks, ranks, tables
from benchmarks.gpu_report.__main__ import PARTS, main
from benchmarks.gpu_report.machine import ROOT, Machine, tree_id
from benchmarks.gpu_report.results import Result, Results
from benchmarks.gpu_report.runner import Failed, Finished, Runner, Skipped


def ok(**values):
    return {name: Result("ok", value, "here") for name, value in values.items()}


def rows_of(markdown):
    """The cells of each table's rows by the first, with those of later tables appended."""
    rows = {}
    for line in markdown.splitlines():
        if line.startswith("|"):
            label, *cells = (cell.strip() for cell in line.split("|")[1:-1])
            rows.setdefault(label, []).extend(cells)
    return rows


def test_parts_run_alone_add_up_to_one_report_that_says_it_is_emulated(emulation, tmp_path):
    pytest.importorskip("torch_geometric")
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).with_name("emulated")),
        "GNNDASK_BENCH_WORK": str(tmp_path),
    }

    def report(*arguments):
        command = sys.executable, "-m", "benchmarks.gpu_report", *arguments, "--commit=abc123"
        small = "--scale=0.0005", "--quick", "--workloads", "arxiv-gat"
        how = {"cwd": ROOT, "env": environment, "capture_output": True, "text": True}
        return subprocess.run([*command, *small], **how)

    first = report("epochs", "ranks")
    second = report("trials", "cora", "--cora", tmp_path / "absent")
    assert "[epochs" in first.stdout and "Traceback" not in first.stderr + second.stderr
    assert (first.returncode, second.returncode) == (0, 1)
    assert second.stdout.endswith("Failed: cora/float32, cora/tf32, cora/bfloat16.\n")

    markdown = (tmp_path / "gpu-report" / "report.md").read_text()
    assert re.match(r"# GPU report\n\n\*\*Made in emulation.*Commit abc123.*Emulated GPU", markdown)
    assert "85 nodes" in markdown and "**Products; CUDA IPC; NCCL skipped:**" in markdown
    assert re.search("On one GPU.* over NCCL.* with the same bits.* of one worker", markdown)
    rows = rows_of(markdown)
    (ours, memory), (theirs, speed) = rows["gnndask, float32"], rows["PyG, float32"]
    ratio = float(theirs.replace(",", "")) / float(ours.replace(",", ""))
    assert float(speed.split()[0]) == pytest.approx(ratio, rel=0.02, abs=0.006)
    assert "at least 9" in speed and memory == "1.00"
    assert rows["bfloat16"] == ["failed"] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["epoch"], "there is no part epoch"), (["--scale=0"], "--scale"), (["--minutes=nan"], "nan")],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_without_a_gpu_it_says_so(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["--out", str(tmp_path)]) == 2
    assert "needs CuPy" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_damaged_results_are_not_overwritten(emulation, tmp_path, capsys):
    (tmp_path / "results.json").write_text("{")
    assert main(["trials", "--out", str(tmp_path)]) == 2
    assert "Cannot add to" in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == "{"


def test_times_need_no_nvml(emulation, monkeypatch):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    machine = Machine(SimpleNamespace(scale=1, quick=False, commit=None))
    assert machine.used_bytes() is None and "driver unknown" in machine.setup


def runner_in(folder, minutes=8, setup="here"):
    machine, results = SimpleNamespace(used_bytes=lambda: None), Results(folder, setup, PARTS)
    return Runner("checks", SimpleNamespace(minutes=minutes), machine, results), results


def test_a_failure_of_any_kind_is_shown_and_the_rest_go_on(tmp_path):
    runner, results = runner_in(tmp_path)

    def skip():
        raise Skipped("No tool.")

    runner.measure(
        {
            "exits": lambda: runner.run(sys.executable, "-c", "raise SystemExit('out of memory')"),
            "hangs": lambda: runner.run("sleep", 600, share=1e-4),
            "absent": lambda: runner.run(tmp_path / "no-such-program"),
            "lacks": skip,
            "works": lambda: runner.run("echo", 'noise\n{"a": "Right."}\nnoise').result()["a"],
        }
    )
    assert results.failures == ["checks/exits", "checks/hangs", "checks/absent"]
    for shown in [
        "**exits failed:** Exit status 1. It ended with: `` out of memory ``",
        "**hangs failed:** Stopped after 1 s.",
        "**lacks skipped:** No tool.",
        "- **works:** Right.",
    ]:
        assert shown in results.report.read_text()
    assert "$ sleep 600" in results.log.read_text()


def test_a_part_that_is_out_of_time_starts_nothing(tmp_path):
    runner, _ = runner_in(tmp_path, minutes=0.01)
    with pytest.raises(Failed, match="no time left"):
        runner.run("touch", tmp_path / "started")
    assert not (tmp_path / "started").exists()


def test_a_command_that_is_stopped_leaves_no_process(tmp_path):
    runner, _ = runner_in(tmp_path)
    started = []

    def interrupt(process):
        started.extend(process.children())
        if started:
            raise KeyboardInterrupt

    program = "import subprocess as s, time; s.Popen(['sleep', '600'], start_new_session=True); "
    with pytest.raises(KeyboardInterrupt):
        runner.run(sys.executable, "-c", f"{program}time.sleep(600)", watch=interrupt)
    assert not started[0].is_running() or started[0].status() == psutil.STATUS_ZOMBIE


def test_a_report_that_is_cut_off_keeps_no_older_result_in_place_of_a_new_one(tmp_path):
    runner_in(tmp_path, setup="Old.")[0].measure({"a": lambda: "1", "b": lambda: "2"})
    runner, results = runner_in(tmp_path, setup="New.")
    with pytest.raises(SystemExit):
        runner.measure({"c": lambda: "3", "b": sys.exit})
    expected = "Old.\n\n- **a:** 1\n\nNew.\n\n- **c:** 3\n\n**b failed:** The report was stopped"
    assert expected in results.report.read_text()
    stored = json.loads((tmp_path / "results.json").read_text())
    assert stored["parts"]["checks"]["a"] == {"status": "ok", "value": "1", "setup": "Old."}


def test_device_memory_is_what_a_command_added_since_a_time():
    finished = Finished("", 0, [(0, 5), (1, 50), (2, 20), (3, 25), (4, 5)])
    assert [finished.device_bytes(since) for since in (0, 2, 9)] == [45, 20, None]


def test_the_sources_id_is_gits(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    source = shutil.copytree(ROOT / "gnndask", tmp_path / "source", ignore=ignored)
    (source / "nn.py").touch(0o755)  # sorts before the folder nn/
    git = "git", f"--git-dir={tmp_path / 'git'}", f"--work-tree={source}"
    for command in (["init", "-q"], ["add", "--force", "."], ["write-tree"]):
        expected = subprocess.check_output([*git, *command], cwd=source, text=True).strip()
    for folder in ("__pycache__", "gone/__pycache__"):
        (source / folder).mkdir(parents=True)
        (source / folder / "a.pyc").touch()
    assert tree_id(source).hex() == expected


def test_tests_are_counted_and_failures_named(tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import pytest\ndef test_passes(): pass\ndef test_skips(): pytest.skip()\n"
        "def test_fails(): 1 / 0"
    )
    (tmp_path / "test_b.py").write_text("import absent")
    command = sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junitxml=a.xml"
    status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
    with pytest.raises(Failed, match=r"1 passed, 2 failed and 1 were.*test_b.*test_a::test_fails"):
        checks.count_tests(tmp_path / "a.xml", status)


def test_losses_must_agree_as_far_as_their_precision_allows():
    assert "within 1e-03 of theirs" in checks.compare([2, 1.001], [2, 1], "bfloat16", "theirs")
    for wrong in ([2, 1.001], [2, None], [2]):
        with pytest.raises(Failed):
            checks.compare(wrong, [2, 1], "float32", "theirs")


def test_two_ranks_fail_if_they_did_without_nccl():
    used, failed = ({"kind": kind, "message": "Why."} for kind in ("transport", "transport-failed"))
    ranks.require_nccl([used])
    for events, words in [([], "did not use NCCL"), ([used, failed, used], "Why.")]:
        with pytest.raises(Failed, match=words):
            ranks.require_nccl(events)


def test_speeds_are_against_a_peer_at_the_same_precision_and_stand_beside_their_targets():
    memory = {"device_bytes": 2**31, "allocated_bytes": 2**30}
    times = {"float32": 4, "tf32": 3, "bfloat16": 2, "cusparse": {"float32": 7, "tf32": 5.4}}
    results = ok(**{f"arxiv, {name}": {"ms": ms} | memory for name, ms in times.items()})
    rows = rows_of(tables.epochs(results | {"arxiv, pyg": Result("failed", "Why.", "here")}))
    assert rows["PyTorch on cuSPARSE, float32"] == ["7", "1.75 × (at least 1.7: met)"]
    assert rows["PyTorch on cuSPARSE, tf32"] == ["5.4", "1.80 × (at least 2: **missed**)"]
    assert rows["PyTorch on cuSPARSE, bfloat16"] == ["2.70 × (at least 2.5: met)"]
    assert rows["PyTorch on cuSPARSE"] == ["2.00 (1.00)"]
    assert rows["PyG, float32"] == ["failed", "failed"]


def test_a_budget_and_a_precision_stand_beside_their_targets():
    run = {"device_bytes": None, "loss": 1}
    rows = rows_of(tables.budget(ok(**{"none": {"ms": 102} | run, "6GB": {"ms": 1789} | run})))
    assert rows["6GB"][:3] == ["1,789", "17.54 × (at most 5: **missed**)", "unknown"]
    run = {"ms": 2.4, "evaluation_ms": 1.2}
    exact, rounded = ({"accuracies": each} | run for each in ([0.81, 0.83], [0.812, 0.82]))
    rows = rows_of(tables.cora(ok(float32=exact, tf32=rounded)))
    assert rows["tf32"] == ["81.60 ± 0.57 over 2 seeds", "-0.40 (within 0.5: met)", "2.4", "1.2"]


def test_kernels_are_summed_by_kind_and_by_function():
    kernels = {
        "void map_rows<float, 4>(float const*, Sum)": 0.5,
        "void map_rows<unsigned short, 4>(unsigned short const*, Sum)": 0.25,
        "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32": 2,
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x64_8x5_nn_align1>(Params)": 1,
        "void aggregate<float, 32>(Map)": 4,
        "adam(float*)": 0.1,
        "Memcpy DtoH (Device -> Pageable)": 9,
    }
    markdown = tables.profile(ok(a={key: {"ms": ms, "launches": 2} for key, ms in kernels.items()}))
    expected = ["7.85 (12)", "3.00 (4)", "4.00 (2)", "0.75 (4)", "", "0.10 (2)", "9.00 (2)"]
    assert rows_of(markdown)["a"] == expected
    assert "`Memcpy DtoH (Device -> Pageable)` 9.00 (2), `aggregate` 4.00 (2), `cuBLAS`" in markdown
