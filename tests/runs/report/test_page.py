"""The report in Chromium."""

import json

import pytest

from tests.browser import browser, drag_across, drawn_curves, epochs_in_view, visiting  # noqa: F401
from tests.cli.commands import gnndask, wait_until
from tests.made_up_runs import event, record, write_run
from tests.training.scoring.rare import rare_arrays, trained

pytestmark = pytest.mark.usefixtures("browser")
CUT_TEXTS = """() => [...document.querySelectorAll(".name, .name *, .matrix td")].filter(each =>
    each.clientWidth && (each.scrollWidth > each.clientWidth + 1 ||
    getComputedStyle(each).fontSize === "0px")).map(each => each.textContent)"""
MARKUP = ["<b>", "</script>", "<img src=x>", "$$x$$", "{{7*7}}", '"><i>']


@pytest.fixture
def report_of(request, tmp_path):
    def visit(*runs, **options):
        assert not gnndask("report", *runs, "--out", tmp_path / "page.html").returncode
        address = (tmp_path / "page.html").as_uri()
        return visiting(request.getfixturevalue("browser"), address, **options)

    return visit


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_one_run_is_shown_whole_and_its_text_stays_text(report_of, tmp_path):
    history = [record(epoch, partitions=3) for epoch in range(1, 41)]
    history[-1]["partitions"][0]["worker"] = "<b>"
    best = max(history, key=lambda each: each["val"]["accuracy"])
    events = [event(7, "worker-lost", "</script><b>"), event(7, "recovered")]
    events += [event(20, "rebalanced"), event(30, "rebalanced")]
    run = write_run(tmp_path / "<b>", history, events, classes=MARKUP, data="/a b/</script>")
    with report_of(run) as page:
        assert page.title() == f"{tmp_path.name}/<b> · gnndask" and texts(page, "h1") == ["<b>"]
        assert texts(page, ".tiles b")[1] == f"{100 * best['val']['accuracy']:.2f} %"
        assert texts(page, ".scores h2") == [f"Best epoch {best['epoch']}, by validation accuracy"]
        assert texts(page, "[open] .per-class .name")[::-1] == MARKUP  # of equals, the largest
        assert texts(page, ".matrix th.name") == MARKUP
        assert texts(page, ".matrix tr:nth-child(2) td") == ["", "20", "2", "", "", ""]
        assert texts(page, ".partitions .name") == ["<b>", "w1", "w2"]
        assert texts(page, ".events .wrap")[-1] == "</script><b>"
        assert texts(page, "pre") == ["gnndask train '/a b/</script>' --model gcn"]
        assert texts(page, "pre span")[1:] == ["--model gcn"]
        legend = texts(page, "#learning figure:first-child .legend > *")
        assert legend[0] == "last epoch:"
        assert legend[-3:] == ["best epoch", "worker lost", "rebalanced"]
        assert not page.locator("img, td b, h1 b, th i:not([class])").count()

        loss, accuracy, *costs = drawn_curves(page)
        assert len(costs) == 6 and loss[0][0] == list(range(1, 41))
        assert loss[0][1] == pytest.approx([each["loss"] for each in history], rel=1e-5)
        assert accuracy[2][1] == pytest.approx([100 * each["test"]["accuracy"] for each in history])

        page.locator("figure").first.hover()
        epoch = int(texts(page, "figure small")[0].removeprefix("at epoch "))
        assert 15 < epoch < 25
        shown = float(texts(page, "figure output")[0])
        assert shown == pytest.approx(history[epoch - 1]["loss"], rel=1e-3)

        page.locator(".plot").first.press("ArrowRight")
        assert texts(page, "figure small")[0] == f"at epoch {epoch + 1}"

        whole = epochs_in_view(page)
        drag_across(page)
        assert epochs_in_view(page) < whole / 2
        page.locator(".plot").first.dblclick()
        assert epochs_in_view(page) == whole


def test_the_worst_partition_and_class_stand_out(report_of, tmp_path):
    history = [record(epoch, partitions=12) for epoch in range(1, 31)]
    for line in history:
        for entry in line["partitions"]:
            entry["compute_seconds"] = 1 + entry["partition"] / 1000
    names = [f"Home and kitchen > small appliances > kind {at} > other" for at in range(120)]
    run = write_run(tmp_path / "run", history, classes=names)
    summary = json.loads((run / "summary.json").read_text())
    summary["per_class"]["test"][3]["f1"] = 0.0
    (run / "summary.json").write_text(json.dumps(summary))
    with report_of(run) as page:
        worst = [line["partitions"][11]["val"] for line in history]
        accuracy, loss = f"{100 * worst[-1]['accuracy']:.2f} %", f"{worst[-1]['loss']:.4f}"
        assert texts(page, "#tile-worst > *")[1:] == ["No. 11", f"val {accuracy}"]
        row = texts(page, ".partition-scores .whole + tr td")
        assert row[:5] == ["11", accuracy, "", loss, "1,000"]
        *_, drawn, whole = drawn_curves(page)[2]
        assert drawn[1] == pytest.approx([each["loss"] for each in worst], rel=1e-5)
        assert whole[1] == pytest.approx([line["val"]["loss"] for line in history], rel=1e-5)
        assert texts(page, "#tile-slowest b") == ["Even"] and not texts(page, ".partitions em")
        assert texts(page, "[open] .per-class td")[:4] == [names[3], "0.7500", "0.9091", "0.0000"]
        assert len({*texts(page, ".matrix th.name")}) == 40
        assert page.evaluate(CUT_TEXTS) == []


def test_a_finger_scrolls_past_a_chart_reads_it_and_zooms(report_of, tmp_path):
    history = [record(epoch, task="regression") for epoch in range(1, 41)]
    for line in history:
        line["val"]["rmse"] = 26911.3 + 1e4 * (40 - line["epoch"])
    run = write_run(tmp_path / "run", history, task="regression")
    with report_of(run, width=390, has_touch=True, is_mobile=True) as page:
        assert texts(page, "#tile-val b") == ["26,911"] and "26,911" in texts(page, "output")
        screen, plot = page.context.new_cdp_session(page), page.locator(".plot").first

        def swipe(right, down):
            box = plot.bounding_box()
            for step in range(11):
                at = {"x": 150 + right * step / 10, "y": box["y"] + 150 + down * step / 10}
                kind = "touchMove" if step else "touchStart"
                screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at]})
            screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        whole = epochs_in_view(page)
        plot.tap()
        wait_until(lambda: texts(page, "figure small")[0].startswith("at epoch "))
        swipe(120, 0)
        wait_until(lambda: epochs_in_view(page) < whole / 2)
        page.get_by_role("button", name="Zoom out").click()
        before = page.evaluate("scrollY")
        swipe(0, -140)
        wait_until(lambda: page.evaluate("scrollY") > before + 50)
        assert epochs_in_view(page) == whole


def test_a_legend_rounds_as_the_cards_do(report_of, tmp_path):
    for task, score, values in [
        ("regression", "rmse", {23656.48: "23,656", 23656.5: "23,656", 1234567.8: "1,234,568"}),
        ("classes", "accuracy", {0.97125: "97.12 %", 0.9713499: "97.13 %", 0.25025: "25.02 %"}),
    ]:
        line = record(1, task=task)
        for split, value in zip(("train", "val", "test"), values, strict=True):
            line[split][score] = value
        with report_of(write_run(tmp_path / task, [line], task=task)) as page:
            assert texts(page, "#learning figure:nth-child(2) output") == [*values.values()]
            assert {*values.values()} <= {*texts(page, ".scores td")}


def test_a_comparison_marks_the_best_run_of_each_metric_graph_and_split(report_of, tmp_path):
    runs = [
        write_run(tmp_path / task / f"seed{seed}", [record(30, task=task, seed=seed)], task=task)
        for task in ("classes", "regression")
        for seed in (2, 0, 4)  # a lower seed learns faster
    ]
    runs.append(write_run(tmp_path / "other split", [record(90)], split=1))
    runs.append(write_run(tmp_path / "other graph", [record(90)]))
    summary = json.loads((runs[-1] / "summary.json").read_text())
    summary["graph"]["fingerprint"] = "1" * 32
    (runs[-1] / "summary.json").write_text(json.dumps(summary))
    for run in runs:
        line = json.loads((run / "metrics.jsonl").read_text()) | {"epoch": 1}
        (run / "metrics.jsonl").write_text(json.dumps(line) + "\n")
    with report_of(*runs) as page:
        assert texts(page, ".best td:first-child") == [
            "classes/seed0 best",
            "regression/seed0 best",
        ]


def test_runs_of_every_shape_go_side_by_side_on_a_phone(report_of, tmp_path):
    shapes = {
        "$$x$$": ([record(epoch, members=3) for epoch in range(1, 9)], {"lr": 0.5, "members": 3}),
        "<b>": ([record(1, 1, task="regression")], {"task": "regression"}),
        "no scores": ([record(1, splits=()), record(2, splits=())], {"ending": "diverged"}),
        "no epochs": ([], {"ending": "running"}),
    }
    runs = [write_run(tmp_path / name, lines, **more) for name, (lines, more) in shapes.items()]
    with report_of(*runs, width=420) as page:
        assert texts(page, "#comparison td:first-child") == list(shapes)
        assert texts(page, "#comparison .badge") == [*["finished"] * 2, "diverged", "unfinished"]
        assert texts(page, "#comparison .setting")[::2] == ["lr", "0.5", "–", "–", "–"]
        assert texts(page, "article header p")[0].startswith("An ensemble of 3 GCNs on ")
        legends = texts(page, "figure:has-text('Training loss') .legend span:visible")
        assert [text[:3] for text in legends] == ["$$x", "<b>", "no "]
        assert "Validation RMSE by epoch" in texts(page, "figcaption b")
        assert page.evaluate("document.documentElement.scrollWidth") == 420


def test_a_rare_class_has_its_plots_threshold_and_trivial_scores(report_of, tmp_path):
    arrays = rare_arrays() | {"class_names": ["ok", "<b>"]}
    run = trained(arrays, threshold="f1", metric="pr-auc", out=tmp_path / "run")
    summary, share = run.summary, arrays["y"][arrays["test_mask"]].mean()
    with report_of(run.path) as page:
        assert texts(page, "#tile-test .trivial") == [f"trivial: {share:.4f}"]
        assert texts(page, "#tile-threshold b") == [f"{summary['threshold']:.4g}"]
        assert len(texts(page, ".scores tr.trivial")) == 3 and not texts(page, ".notice")
        assert texts(page, "#probabilities h2 small") == ["of the class <b>"] * 2
        assert texts(page, ".precision-recall output")[1].endswith(
            f"{summary['test']['pr_auc']:.4f}"
        )
        axis = page.locator(".precision-recall .rule").first.evaluate(
            "line => line.getBBox().width"
        )
        chosen = page.locator(".chosen").last.evaluate("dot => dot.cx.baseVal.value - 52")
        assert chosen / axis == pytest.approx(summary["per_class"]["test"][1]["recall"], abs=1e-3)
        assert page.locator(".calibration circle").count() == 20


def test_a_model_that_is_no_good_has_a_notice(report_of, tmp_path):
    arrays = rare_arrays("multi-label")
    run = trained(arrays | {"x": 0 * arrays["x"]}, metric="roc-auc", out=tmp_path / "run")
    with report_of(run.path, width=400) as page:
        assert texts(page, ".notice") == [run.summary["warning"]]
        assert page.locator(".precision-recall path").count() == 3
