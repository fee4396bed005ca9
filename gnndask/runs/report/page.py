"""Renders digests as one page that needs nothing but itself."""

import base64
import gzip
import pickle
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gnndask.nn.tasks import TASKS
from gnndask.runs.files import Guard, unguarded, whole_file
from gnndask.runs.report import units
from gnndask.runs.report.charts import PALETTE, SPLIT_COLOURS, charts_of
from gnndask.runs.report.digest import UNDER_WAY, Digest
from gnndask.runs.report.names import shortened
from gnndask.runs.report.scores import SCORES, merit, score_keys

if TYPE_CHECKING:
    from jinja2 import Environment

REPORT = "report.html"
MOST_RUNS = 2 * len(PALETTE)  # solid lines, and then dashed ones
TEMPLATES = Path(__file__).parent / "templates"


def write_report(runs: Sequence[Digest], path: Path, guard: Guard = unguarded) -> None:
    html = page(view(runs))
    with whole_file(path, guard) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


def is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b'<meta name="generator" content="gnndask">' in file.read(200)
    except OSError:
        return False


def view(runs: Sequence[Digest], **dashboard: Any) -> dict[str, Any]:
    """All of a page that changes. `dashboard` has what `templates/tabs.html` shows."""
    names = dict.fromkeys(name for run in runs for name in run.invocation.settings)
    differing = [
        name for name in names if len({run.invocation.settings.get(name) for run in runs}) > 1
    ]
    html = _templates().get_template("view.html")
    titles = [run.name for run in runs]
    if len(runs) == 1 and runs[0].folder and not dashboard:  # its namesakes are not known
        titles = [str(Path(*Path(runs[0].place).parts[-2:]))]
    return {
        "title": " · ".join([*titles, "gnndask"]),
        "subject": dashboard.get("chosen"),
        "html": html.render(runs=runs, differing=differing, best=_best(runs), dashboard=dashboard),
        "charts": [vars(each) | {"lines": [*map(vars, each.lines)]} for each in charts_of(runs)],
        "live": bool(dashboard),
    }


def page(shown: dict[str, Any]) -> str:
    style = (TEMPLATES / "page.css").read_text("utf-8")
    script = "".join((TEMPLATES / name).read_text("utf-8") for name in ("figure.js", "page.js"))
    html = _templates().get_template("page.html")
    drawn = {key: value for key, value in shown.items() if key != "html"}
    return html.render(**shown, drawn=drawn, style=style, script=script, bokeh=_packed_bokeh())


def _best(runs: Sequence[Digest]) -> set[int]:
    """The places of the runs that validate best, among those of one metric, graph and split."""
    rivals: defaultdict[tuple[str, str, int], dict[int, float]] = defaultdict(dict)
    for at, run in enumerate(runs):
        if run.best and (score := run.best.scores.get("val", {}).get(run.metric)) is not None:
            graph = run.facts["graph"].get("fingerprint", run.place)
            rivals[run.metric, graph, run.facts["split"]][at] = merit(score, run.metric)
    return {
        at
        for merits in rivals.values()
        for at, own in merits.items()
        if len(merits) > 1 and own == max(merits.values())
    }


def _classes_card(run: Digest) -> str:
    """Most of the work of a view, and it changes only with a checkpoint."""
    ensemble, noun = bool(run.saved and run.saved.members), TASKS[run.facts["task"]].output
    shown = {"classes": run.classes, "facts": run.facts, "ensemble": ensemble, "noun": noun}
    return _render_classes(pickle.dumps(shown)) if run.classes else ""


@lru_cache(maxsize=4)
def _render_classes(packed: bytes) -> str:
    return _templates().get_template("classes.html").render(pickle.loads(packed))


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader

    class Compiled(FileSystemBytecodeCache):
        """Kept where Python keeps its own. Compiling takes ten times as long as rendering."""

        def dump_bytecode(self, bucket: Any) -> None:
            with suppress(OSError):
                super().dump_bytecode(bucket)

    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        bytecode_cache=Compiled(str(TEMPLATES.parent / "__pycache__")),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "count": "{:,}".format,
        "duration": units.duration,
        "moment": units.moment,
        "quoted": shlex.quote,
        "score": units.score,
        "shortened": shortened,
        "size": units.size,
    }
    templates.globals |= {"SCORES": SCORES, "PALETTE": PALETTE, "UNDER_WAY": UNDER_WAY}
    templates.globals |= {
        "classes_card": _classes_card,
        "merit": merit,
        "score_keys": score_keys,
        "SPLIT_COLOURS": SPLIT_COLOURS,
    }
    return templates


@cache
def _packed_bokeh() -> str:
    """BokehJS, read from Bokeh's files: importing Bokeh would add a second to every run."""
    spec = find_spec("bokeh")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("the charts need Bokeh, which is not installed")
    folder = Path(spec.origin).parent / "server" / "static" / "js"
    code = b"\n".join((folder / f"{name}.min.js").read_bytes() for name in ("bokeh", "bokeh-api"))
    return base64.b64encode(gzip.compress(code, compresslevel=3, mtime=0)).decode()
