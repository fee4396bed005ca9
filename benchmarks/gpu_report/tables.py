"""Markdown for each part, from its results by name. A cell that has none says why."""

import re
from collections import Counter
from statistics import mean, stdev

from benchmarks.gpu_report.checks import PRECISIONS
from benchmarks.gpu_report.speed import BUDGET, TIMED, TIMED_SLOW, WARM_UP

PEERS = {"cusparse": "PyTorch on cuSPARSE", "pyg": "PyG"}
# The least speed, as a multiple of a peer's.
TARGETS = {
    ("arxiv", "cusparse"): {"float32": 1.7, "tf32": 2, "bfloat16": 2.5},
    ("reddit", "cusparse"): {"float32": 2.4, "tf32": 2.5, "bfloat16": 4},
    ("products", "cusparse"): {"float32": 2, "tf32": 2.8, "bfloat16": 4},
    ("arxiv-gat", "pyg"): {"float32": 9},
}
BUDGET_TARGET = 5  # the most time, as a multiple of that with no budget
CORA_TARGET = 0.5  # the most points of accuracy between a precision and float32
COPIES = "Copies and fills"
KERNEL_KINDS = {  # the first that matches the name
    COPIES: r"^Mem(cpy|set)",
    "Products": r"cuBLAS",
    "Over edges": r"aggregate|join_pieces|neighbourhoods",
    "Maps": r"map",
    "Column sums": r"sum|covariance",
    "Others": r"",
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def cell(results, show, *names):
    """`show` of the named results' values, or why one of them has none."""
    if any(name not in results for name in names):
        return ""
    lacking = [results[name].status for name in names if results[name].status != "ok"]
    return lacking[0] if lacking else show(*(results[name].value for name in names))


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def ms(value):
    return figure(value["ms"])


def gib(value, key="device_bytes"):
    return "unknown" if value[key] is None else f"{value[key] / 2**30:.2f}"


def beside(shown, target, met):
    return f"{shown} ({target}: {'met' if met else '**missed**'})"


def statements(results):
    found = ((name, each.value) for name, each in results.items() if each.status == "ok")
    return "\n".join(f"- **{name}:** {value}" for name, value in found)


def verbatim(results):
    return "\n\n".join(each.value for each in results.values() if each.status == "ok")


def times(results):
    rows = [[name, cell(results, ms, name)] for name in results]
    return table(["Run", f"An epoch, ms (the median of {TIMED_SLOW})"], rows)


def epochs(results):
    workloads = list(dict.fromkeys(name.split(", ")[0] for name in results))

    def row(label, show, *runs):
        names = ([f"{workload}, {run}" for run in runs] for workload in workloads)
        return [label, *(cell(results, show, *each) for each in names)]

    def peer_ms(peer, precision):
        return row(f"{PEERS[peer]}, {precision}", lambda it: figure(it["ms"][precision]), peer)

    def speed(workload, peer, precision):
        def show(ours, theirs):
            ratio = theirs["ms"]["float32" if precision == "float32" else "tf32"] / ours["ms"]
            target = TARGETS.get((workload, peer), {}).get(precision)
            shown = f"{ratio:.2f} ×"
            return beside(shown, f"at least {target}", ratio >= target) if target else shown

        return cell(results, show, f"{workload}, {precision}", f"{workload}, {peer}")

    durations = [row(f"gnndask, {precision}", ms, precision) for precision in PRECISIONS]
    durations += [peer_ms(peer, precision) for peer in PEERS for precision in ("float32", "tf32")]
    speeds = [
        [f"{label}, {precision}", *(speed(workload, peer, precision) for workload in workloads)]
        for peer, label in PEERS.items()
        for precision in PRECISIONS
    ]
    memory = [row(f"gnndask, {precision}", gib, precision) for precision in PRECISIONS]
    memory += [
        row(label, lambda it: f"{gib(it)} ({gib(it, 'allocated_bytes')})", peer)
        for peer, label in PEERS.items()
    ]
    return "\n\n".join(
        [
            f"Each time is from one run, the median of {TIMED} epochs after {WARM_UP}.",
            table(["An epoch, ms", *workloads], durations),
            "bfloat16 is compared with a peer's TF32.",
            table(["Our speed over", *workloads], speeds),
            "Memory is the most that the driver reported, the CUDA context included. In brackets "
            "is the most that PyTorch had allocated.",
            table(["Device memory, GiB", *workloads], memory),
        ]
    )


def budget(results):
    def slowdown(free, bounded):
        ratio = bounded["ms"] / free["ms"]
        return beside(f"{ratio:.2f} ×", f"at most {BUDGET_TARGET}", ratio <= BUDGET_TARGET)

    rows = [
        [
            name,
            cell(results, ms, name),
            cell(results, slowdown, "none", name) if name == BUDGET else "",
            cell(results, gib, name),
            cell(results, lambda it: f"{it['loss']:.7f}", name),
        ]
        for name in results
    ]
    header = ["Budget", "An epoch, ms", "Time over none", "Device memory, GiB", "Last loss"]
    method = f"products in float32, the median of {TIMED_SLOW} epochs after {WARM_UP}."
    return f"{method}\n\n{table(header, rows)}"


def cora(results):
    def accuracy(value):
        scores = [100 * each for each in value["accuracies"]]
        return f"{mean(scores):.2f} ± {stdev(scores):.2f} over {len(scores)} seeds"

    def gap(exact, other):
        points = 100 * (mean(other["accuracies"]) - mean(exact["accuracies"]))
        return beside(f"{points:+.2f}", f"within {CORA_TARGET}", abs(points) <= CORA_TARGET)

    rows = [
        [
            name,
            cell(results, accuracy, name),
            cell(results, gap, "float32", name) if name != "float32" else "",
            cell(results, ms, name),
            cell(results, lambda it: figure(it["evaluation_ms"]), name),
        ]
        for name in results
    ]
    header = ["Precision", "Test accuracy, %", "From float32", "An epoch, ms", "Its evaluation, ms"]
    return table(header, rows)


def function_of(kernel):
    """Its name without arguments, or cuBLAS for that library's. A copy keeps its direction."""
    if re.search(r"gemm|gemv|nvjet|cutlass|cublas|splitK", kernel):
        return "cuBLAS"
    return re.split(r"<|(?<! )\(", re.sub(r"^void |\(anonymous namespace\)::", "", kernel))[0]


def kind_of(kernel):
    name = function_of(kernel)
    return next(kind for kind, pattern in KERNEL_KINDS.items() if re.search(pattern, name))


def profile(results):
    def sums(kernels, key):
        """Milliseconds (launches) by key, the longest first."""
        times, launches = Counter(), Counter()
        for name, each in kernels.items():
            times[key(name)] += each["ms"]
            launches[key(name)] += each["launches"]
        return {name: f"{ms:.2f} ({launches[name]:.4g})" for name, ms in times.most_common()}

    kinds = [*(kind for kind in KERNEL_KINDS if kind != COPIES), COPIES]
    rows, lists = [], []
    for name, (status, kernels, _) in results.items():
        if status != "ok":
            rows.append([name, status, *[""] * len(kinds)])
            continue
        total = sums(kernels, lambda kernel: kind_of(kernel) == COPIES).get(False, "")
        rows.append([name, total, *(sums(kernels, kind_of).get(kind, "") for kind in kinds)])
        listed = (f"`{function}` {each}" for function, each in sums(kernels, function_of).items())
        lists.append(f"- **{name}:** {', '.join(listed)}")
    method = "In ms an epoch, with the launches in brackets."
    blocks = method, table(["", "All kernels", *kinds], rows), "\n".join(lists)
    return "\n\n".join(filter(None, blocks))
