"""The HTML report in a real browser. Every observation here is made up."""

import random
import shutil
from itertools import pairwise

import pytest

from vfunc_tasks.reports.html.page import page
from vfunc_tasks.reports.html.sections import sections
from vfunc_tasks.results.models import Observation

pytestmark = pytest.mark.slow

START = 1_750_000_000
PEAKS = {"peak_flops_per_second": 66.9e12, "peak_bytes_per_second": 3.35e12}
TIMES = {
    "naive": (422, 25622),
    "tiled[TILE=16]": (278, 16835),
    "tiled[TILE=32]": (246, 15256),
    "register": (124, 3791),
    "cublas": (59, 2669),
}
HOSTILE = '</script><b>x</b><a href="y">%{x}&lt;'


def observed(kernel, n=1024, hour=0, **more):
    return {
        "format": 1,
        "command": "bench",
        "target": "gemm",
        "kernel": kernel,
        "status": "passed",
        "case": {"m": n, "n": n, "k": n},
        "case_label": f"m={n} n={n} k={n}",
        "device": "Made-up GPU",
        "observed_at": START + 3600 * hour,
        "code": "v1",
        "commit": f"{0xABC1230 + hour:x}" + "0" * 33,
    } | more


def timed(kernel, us, n=1024, hour=0, rates=True, **more):
    noise = random.Random(f"{kernel} {us}")
    fields = {"median_us": us, "mad_us": us / 400, "margin_us": us / 500, "timer": "cupti", "l2": "cold"}
    fields["samples_us"] = [us * noise.gauss(1, 0.004) for _ in range(30)]
    for amount, work in {"flops": 2 * n**3, "bytes": 12 * n**2}.items() if rates else ():
        rate, peak = work / us * 1e6, f"peak_{amount}_per_second"
        fields |= {f"{amount}_per_second": rate, f"{amount}_share_of_peak": rate / PEAKS[peak]}
        fields[peak] = PEAKS[peak]
    return observed(kernel, n, hour, **fields | more)


def compared(against, theirs, ours):
    speed = theirs / ours
    verdict = "same" if speed == 1 else "faster" if speed > 1 else "slower"
    interval = {"low": speed * 0.99, "high": speed * 1.01}
    return {"against": against, "median_us": theirs, "speed": speed, "verdict": verdict} | interval


def profiled(kernel, text=None, **more):
    launch = {
        "name": text or "multiply",
        "duration_us": 130.0,
        "bottleneck": text or "waiting for shared memory",
        "compute_percent": 48.0,
        "memory_percent": 71.0,
        "occupancy_percent": 23.0,
        "theoretical_occupancy_percent": 25.0,
        "occupancy_limit": text or "registers",
        "stalls": [{"reason": text or "short_scoreboard", "share": 0.41, "meaning": text or "shared memory"}],
        "hot_lines": [{"file": text or "k.cu", "line": 31, "share": 0.52, "text": text or "sum += a * b;"}],
        "advice": [text or "Avoid bank conflicts."],
    }
    profile = {"name": text or "default", "tool": "ncu", "path": text or "k.ncu-rep", "launches": [launch]}
    return observed(kernel, command="profile", profiles=[profile], **more)


def gemm():
    """`register` is edited for the last run, and is twice as fast for it."""
    history = [profiled("register")]
    for hour in range(3):
        for size, n in enumerate((1024, 4096)):
            for kernel, times in TIMES.items():
                us, more = times[size], {"baseline": "cublas", "registers": 32}
                if kernel == "register" and hour < 2:
                    us *= 2
                elif kernel == "register":
                    more |= {"code": "v2", "vs_previous": compared("previous", 2 * us, us)}
                if kernel != "cublas":
                    more["vs_baseline"] = compared("cublas", TIMES["cublas"][size], us)
                history.append(timed(kernel, us, n, hour, **more))
    return history


def charts(history, kind):
    return [chart for section in sections(history) for chart in section.charts if chart.kind == kind]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield driver.chromium.launch(executable_path=path, args=flags)


def drawn(tab):
    # A change of size is noticed a frame later.
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    tab.wait_for_selector("html[aria-busy=false]")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and fails the test if it logs an error or asks for anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 1600}, timezone_id="Asia/Tokyo")
    path, faults = tmp_path / "report.html", []

    def open_page(history, title="Made up"):
        for observation in history:
            Observation.model_validate(observation)
        path.write_text(page(title, history), encoding="utf-8")
        tab = context.new_page()
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda request: request.url != path.as_uri() and faults.append(request.url))
        tab.goto(path.as_uri())
        drawn(tab)
        return tab

    open_page.faults = faults
    yield open_page
    context.close()
    assert faults == []


def hovered(tab, selector):
    """The text that appears when the mouse is on a point."""
    point = tab.locator(selector).first
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    tab.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    label = tab.locator(f"{selector.split()[0]} .hovertext")
    label.wait_for()
    return label.text_content()


def test_the_page_shows_times_verdicts_charts_and_findings(show):
    tab = show(gemm())
    rows = [" ".join(row.split()) for row in tab.locator(".case:visible tbody").all_inner_texts()]
    assert [row.split()[0] for row in rows] == list(reversed(TIMES))
    assert "3.791 ± 0.0095 slower 0.704× 0.697 to 0.711 faster 2.00× 1.98 to 2.02 36.3 54% of peak" in rows[1]
    assert rows[1].endswith(" d ago abc1232")
    kinds = {"size": 10, "roofline": 10, "samples": 150, "history": 15}
    assert {kind: tab.locator(f".{kind}:visible .scatterlayer .point").count() for kind in kinds} == kinds
    roofs = tab.locator(".roofline .annotation-text").all_text_contents()
    assert roofs == ["compute 66.9 TFLOP/s", "memory 3.35 TB/s"]
    assert "2025-06-15 15:06 UTCcommit abc1230" in hovered(tab, ".history:visible .point")
    assert "16:00" in tab.locator(".history:visible .xtick").all_text_contents()
    findings = tab.locator(".profile").inner_text()
    for text in (
        "of older code",
        "waiting for shared",
        "71%",
        "short_scoreboard",
        "k.cu:31",
        "bank conflicts",
    ):
        assert text in findings

    colour = tab.locator(".case:visible .bar i").first.evaluate(
        "bar => getComputedStyle(bar).backgroundColor"
    )
    points = [tab.locator(f".{kind}:visible .point").first for kind in kinds]
    assert {point.evaluate("point => point.style.fill") for point in points} == {colour}


def test_the_page_follows_the_chosen_case_kernel_theme_and_width(show):
    tab = show(gemm())
    tab.get_by_role("button", name="m=1024").click()
    tab.locator(".history:visible .legend button", has_text="register").click()
    drawn(tab)
    assert "59.00" in tab.locator(".case:visible").inner_text()
    assert tab.locator(".history:visible .point").count() == 3
    assert hovered(tab, ".history:visible .point").startswith("register248.0 ± 0.50 µs")

    def backgrounds():
        script = "parts => parts.map(part => getComputedStyle(part).backgroundColor)"
        return set(tab.locator(".card, .plot:visible .main-svg:first-child").evaluate_all(script))

    (light,) = backgrounds()
    tab.emulate_media(color_scheme="dark")
    tab.set_viewport_size({"width": 360, "height": 800})
    drawn(tab)
    (dark,) = backgrounds()
    assert dark != light
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    boxes = [svg.bounding_box() for svg in tab.locator(".plot:visible .main-svg:first-child").all()]
    assert len(boxes) == 4
    assert all(box["width"] > 280 and box["x"] + box["width"] <= 360 for box in boxes)
    assert all(above["y"] + above["height"] < below["y"] for above, below in pairwise(boxes))


def test_a_users_text_stays_text(show):
    text, short = HOSTILE, "<b>%{x}</b>&lt;"
    history = [profiled(text, text)]
    for hour, n in enumerate((1, 2, 2)):
        more = {"case": {text: n}, "case_label": f"{text}{n}", "l2": text, "notes": [text], "baseline": text}
        more |= {"launches": [{"name": text, "count": 1, "median_us": 1}] * 2, "commit": "<i>x"}
        history.append(timed(text, 10, n, hour, **more))
        history.append(timed(short, 40, n, hour, vs_previous=compared(text, 1, 2), **more))
    history.append(observed("bad", status="crashed", message=text, output=f"<!--<script>{text}", **more))
    tab = show([row | {"target": text, "device": text} for row in history], text)
    assert tab.title() == text
    assert tab.locator("a, .plot tspan[style*=bold], b:text-is('x'), i:text('x')").count() == 0
    assert tab.locator(".outcome pre").text_content() == f"<!--<script>{text}"
    assert tab.locator(".size .legend button").all_inner_texts() == [text, short]
    assert tab.locator(".size .xtitle").text_content() == text
    assert tab.locator(".samples:visible .ytick").last.text_content() == short
    for kind in ("size", "history"):
        assert hovered(tab, f".{kind}:visible .point").startswith(text)


def test_the_policy_refuses_requests_and_other_scripts(show):
    tab = show([])
    assert "Run vfunc bench" in tab.locator("main").inner_text()
    refused = tab.evaluate("""() => new Promise(done => {
        const seen = [];
        addEventListener("securitypolicyviolation", e => seen.push(e.effectiveDirective) == 2 && done(seen));
        setTimeout(() => done(seen), 3000);
        fetch("data:,x").catch(() => {});
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
    })""")
    assert sorted(refused) == ["connect-src", "script-src-elem"]
    show.faults.clear()


def test_a_failure_takes_the_place_of_an_older_time(show):
    failure = observed("a", hour=1, status="wrong", message="y[7]: got nan", output="printed this")
    tab = show([timed("a", 777), timed("b", 10), failure])
    text = " ".join(tab.locator(".case").inner_text().split())
    assert "a wrong y[7]: got nan" in text
    assert "printed this" in text
    assert "777" not in text
    assert tab.locator(".roofline .point").count() == 1


def test_a_search_shows_its_best_time_and_what_mattered(show):
    search = {"combinations": 900, "complete": False, "counts": {"timed": 30, "wrong": 10}, "failures": []}
    search |= {
        "improved_at": [1, 4, 22],
        "improved_to_us": [800, 300, 120],
        "importance": {"BM": 0.2, "TN": 0.8},
    }
    winner = timed("k[BM=64,TN=8]", 121, command="tune", search=search, params={"BM": 64, "TN": 8})
    (progress,), (importance,) = charts([winner], "search"), charts([winner], "importance")
    assert (progress.traces[0]["x"], progress.traces[0]["y"]) == ((1, 4, 22, 40), (800, 300, 120, 120))
    assert (importance.traces[0]["y"], importance.traces[0]["x"]) == (["BM", "TN"], [20, 80])
    tab = show([winner])
    assert tab.locator(".search .point").count() == 4 and tab.locator(".importance .point").count() == 2


def test_a_sweep_is_whole_in_the_table_and_the_best_of_it_is_charted(show):
    sweep = [timed(f"k[V={v}]", 600 - v, hour=h, baseline="k[V=0]") for h in range(4) for v in range(500)]
    tab = show(sweep)
    assert tab.locator(".timings tbody").count() == 500
    best = [f"k[V={v}]" for v in (*range(499, 490, -1), 0)]
    assert tab.locator(".history .legend button").all_inner_texts() == best
    captions = tab.locator("figcaption").all_inner_texts()
    assert ["best 9 of 500 kernels, and the baseline" in caption for caption in captions] == [True] * 3


def test_long_variants_can_be_told_apart_on_an_axis():
    sweep = [timed(f"tile[ROWS=64,COLUMNS={v},STAGES=3,WARPS=4]", v) for v in (8, 16)]
    (chart,) = charts(sweep, "samples")
    assert chart.layout["yaxis"]["ticktext"] == ["tile[…,COLUMNS=8,…]", "tile[…,COLUMNS=16,…]"]


def test_devices_timers_and_l2_states_are_never_joined_or_compared():
    ways = [{}, {"timer": "events"}, {"l2": "warm"}, {"device": "Other"}]
    history = [
        timed(kernel, us, n, hour, **way)
        for us, way in enumerate(ways, 1)
        for kernel, n, hour in [("all", 8, us), ("all", 8, us + 9), (f"k{us}", 8, 0), (f"k{us}", 16, 0)]
    ]
    times = [{y for trace in chart.traces for y in trace["y"]} for chart in charts(history, "history")]
    assert times == [{1}, {2}, {3}, {4}]
    assert [len(charts(history, kind)) for kind in ("size", "roofline")] == [4, 4]
    tables = [table for section in sections(history) for table in section.cases[0].tables]
    assert sorted([*{row["median_us"] for row in table.rows}] for table in tables) == [[1], [2], [3], [4]]


def test_a_history_marks_edits_and_breaks_at_failures():
    runs = [timed("a", 9), timed("a", 8, hour=1), observed("a", hour=2, status="wrong", code="v2")]
    (chart,) = charts([*runs, timed("a", 5, hour=3, code="v2")], "history")
    line, failures = chart.traces
    assert line["y"] == (9, 8, None, 5)
    assert [line["marker"]["symbol"][run] for run in (0, 1, 3)] == ["circle", "circle", "diamond"]
    assert len(failures["x"]) == 1


@pytest.mark.parametrize(
    ("cases", "rates", "expected"),
    [
        ([{"m": 8, "n": 8, "k": 1}, {"m": 4, "n": 4, "k": 1}], True, [("m = n", "GB/s", (4, 8))]),
        ([{"m": 8, "n": 2}, {"m": 4, "n": 3}], True, [("work (bytes)", "GB/s", (192, 768))]),
        ([{"m": 8, "n": 2}, {"m": 4, "n": 3}], False, [("m × n", "time (µs)", (12, 16))]),
        ([{"m": m, "type": t} for m in (4, 8) for t in "ab"], False, [("m", "time (µs)", (4, 8))] * 2),
        ([{"m": 8, "type": t} for t in "ab"], True, []),
    ],
)
def test_size_is_the_value_that_varies_or_else_the_work(cases, rates, expected):
    history = [timed("a", 5, case["m"], rates=rates, case=case, case_label=str(case)) for case in cases]
    assert [
        (*(chart.layout[axis]["title"]["text"] for axis in ("xaxis", "yaxis")), chart.traces[0]["x"])
        for chart in charts(history, "size")
    ] == expected


def test_a_profile_is_called_older_only_if_other_code_was_timed_since():
    def code(*history):
        return [entry.code for entry in sections(list(history))[0].profiles]

    assert code(profiled("a"), timed("a", 1, code="v2")) == ["older"]
    assert code(profiled("a"), timed("a", 1), timed("b", 1, code="v2")) == [""]
    assert code(profiled("a"), timed("a", 1), profiled("a", code="v2")) == ["newer"]


def test_a_kernel_has_one_colour_on_every_device_and_in_every_target():
    other = [timed("b", 1, device="Other"), timed("a", 2, device="Other")]
    scan = [timed("c", 1, target="scan"), timed("a", 2, target="scan")]
    first, second, third = sections([timed("a", 1), timed("b", 3), *other, *scan])
    assert first.colours == second.colours
    assert third.colours["c"] != third.colours["a"] == first.colours["a"] != first.colours["b"]


def test_a_program_with_no_case_or_rates_gets_its_time_and_no_empty_charts():
    program = {"target": "app", "kernel": "app", "status": "passed", "device": "Made-up GPU", "exit_code": 0}
    launches = [{"name": "[memcpy]", "count": 2, "median_us": 3.0}]
    text = page(
        "Made up", [program | {"median_us": 12.5, "launches": launches, "notes": ["not UTF-8: \udcff"]}]
    )
    assert "12.50" in text
    assert "[memcpy] ×2" in text
    assert b"not UTF-8: \\udcff" in text.encode()
    assert "<figure" not in text
    assert "TFLOP/s" not in text
