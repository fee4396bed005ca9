"""The report in Chromium."""

import pytest

from tests.browser import browser, drawn_curves, visiting  # noqa: F401
from tests.cli.commands import gnndask, wait_until
from tests.made_up_runs import event, record, write_run

pytestmark = pytest.mark.usefixtures("browser")
EPOCHS_IN_VIEW = "(({start, end}) => end - start)(Bokeh.documents[0].roots()[0].x_range)"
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
        assert page.title() == "<b> · gnndask" and texts(page, "h1") == ["<b>"]
        assert texts(page, ".tiles b")[1] == f"{100 * best['val']['accuracy']:.2f} %"
        assert texts(page, ".scores h2") == [f"Best epoch {best['epoch']}, by validation accuracy"]
        assert texts(page, "[open] .per-class .name") == texts(page, ".matrix th.name") == MARKUP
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
        assert len(costs) == 4 and loss[0][0] == list(range(1, 41))
        assert loss[0][1] == pytest.approx([each["loss"] for each in history], rel=1e-5)
        assert accuracy[2][1] == pytest.approx([100 * each["test"]["accuracy"] for each in history])

        page.hover(".matrix tr:nth-child(2) td:nth-child(4)")
        assert page.locator('td[title="2 of </script> predicted as <img src=x>"]').count()
        page.locator("figure").first.hover()
        epoch = int(texts(page, "figure small")[0].removeprefix("at epoch "))
        assert 15 < epoch < 25
        shown = float(texts(page, "figure output")[0])
        assert shown == pytest.approx(history[epoch - 1]["loss"], rel=1e-3)

        whole, box = page.evaluate(EPOCHS_IN_VIEW), page.locator("figure").first.bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 0.8 * box["height"], steps=4)
        page.mouse.up()
        assert wait_until(lambda: page.evaluate(EPOCHS_IN_VIEW) < whole / 2)
        page.locator("figure").first.dblclick()
        assert wait_until(lambda: page.evaluate(EPOCHS_IN_VIEW) == whole)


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
        assert texts(page, "#comparison .badge") == ["finished", "finished", "diverged", "running"]
        assert texts(page, "#comparison .setting")[::2] == ["lr", "0.5", "–", "–", "–"]
        assert texts(page, "article header p")[0].startswith("A committee of 3 GCNs on ")
        legends = texts(page, "figure:has-text('Training loss') .legend span:visible")
        assert [text[:3] for text in legends] == ["$$x", "<b>", "no "]
        assert "Validation RMSE by epoch" in texts(page, "figcaption b")
        assert page.evaluate("document.documentElement.scrollWidth") == 420
