"""Drives the report in Chromium. Every test also fails on a console error or a request."""

import json
import re

import pytest

sync_api = pytest.importorskip("playwright.sync_api", reason="the report's tests need Playwright")
expect = sync_api.expect

EXPORT = """
    vars: {shop: "", n: 0}
    steps:
      - {name: greet, params: {output: "hello from aisle-{{ n * 7 }}"}}
      - {name: pages, loop: [front, back], pause: 0, params: {output: "{{ item }}"}}
      - {name: save, action: file.write, params: {record: orders.csv, text: abc}}
      - {name: route, action: fail, condition: n % 10 == 0,
         params: {message: "no route to {{ shop }}"}}
      - {name: pay, action: fail, condition: n == 7, params: {message: the till is empty}}
"""
SHOPS = """
    steps:
      - {name: shops, action: csv.read, params: {filename: shops.csv}}
      - name: each
        action: loop.rows
        params: {rows__ref: steps.shops.data, pipeline: export}
        where: row.n != '2'
        on_error: finish
        parallel: 4
      - {name: last, action: pipeline.run, params: {pipeline: export, set: n=99}, run_on: always}
"""


@pytest.fixture
def view(browser, project):
    """Write the report of a run, and open it."""
    problems, pages = [], []

    def open_report(*run_id, **options):
        file = project.path / f"report-{len(pages)}.html"
        assert project.cli("report", *run_id, "-o", file).returncode == 0
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda sent: sent.url == file.as_uri() or problems.append(sent.url))
        page.goto(file.as_uri())
        assert problems == []
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def shops(project):
    project.write("export.yaml", EXPORT)
    project.write("p.yaml", SHOPS)
    project.write("shops.csv", "shop,n\n" + "".join(f"shop-{n},{n}\n" for n in range(1, 31)))
    assert project.cli("run", "p.yaml", "--run-id", "night").returncode == 1


def rows(page):
    return page.locator("[data-route=each] .explorer > .iterations > table > tbody > .row .opener")


def open_everything(page):
    closed = page.locator("details:not([open]) > summary, .opener[aria-expanded=false]")
    while closed.count():
        closed.evaluate_all("all => all.forEach((each) => each.click())")
        page.evaluate("new Promise(requestAnimationFrame)")


def test_the_page_shows_the_tree_the_charts_and_the_causes(shops, view):
    page = view()
    expect(page.locator("header")).to_contain_text(re.compile("p.*failed.*night"))
    steps = ["greet", "pages", "save", "route", "pay"]
    expect(page.locator(".tree .title b")).to_have_text(["shops", "each", *steps, "last", *steps])
    expect(page.locator(".tree a").first).to_contain_text("30 items · runs export · 4 failed")
    expect(page.locator(".loop h2")).to_have_text(["each", "each › pages", "last › pages"])
    loop = page.locator("[data-route=each]")
    expect(loop.locator(".figures li")).to_have_text(["4 failed", "25 succeeded", "1 skipped"])
    expect(loop.get_by_role("img", name="Timeline").locator(".span")).to_have_count(29)
    expect(loop.get_by_role("img", name="Durations").locator(".failure").first).to_be_visible()
    expect(loop.locator(".cause .text")).to_have_text(["no route to shop-…", "the till is empty"])


def test_rows_are_filtered_by_status_cause_and_text(shops, view):
    page = view()
    loop = page.locator("[data-route=each]")
    expect(rows(page)).to_have_text(
        [*map(str, [7, 10, 20, 30, *range(1, 7), 8, 9, *range(11, 20), *range(21, 25)])]
    )
    loop.get_by_role("button", name="skipped 1").click()
    expect(rows(page)).to_have_text(["2"])
    loop.get_by_role("button", name="no route to").click()
    expect(rows(page)).to_have_text(["10", "20", "30"])
    loop.get_by_role("searchbox").fill("SHOP-2")
    expect(rows(page)).to_have_text(["20"])
    loop.get_by_role("button", name="all 30").click()
    loop.get_by_role("searchbox").fill("hello aisle-91")
    expect(rows(page)).to_have_text(["13"])
    loop.get_by_role("searchbox").fill("nothing has this")
    expect(loop.get_by_role("status")).to_have_text("No row matches")
    loop.get_by_role("searchbox").fill("")
    loop.get_by_role("button", name="#", exact=True).click()
    expect(loop.get_by_role("status")).to_have_text("1 to 25 of 30 rows")
    loop.get_by_role("button", name="Next").click()
    expect(rows(page)).to_have_text([str(n) for n in range(26, 31)])
    loop.get_by_role("button", name="#", exact=True).click()
    expect(rows(page).first).to_have_text("30")


def test_an_address_leads_back_to_the_filter_and_the_row(shops, view):
    page = view()
    page.get_by_role("button", name="no route to").click()
    rows(page).nth(1).click()
    page.reload()
    expect(rows(page)).to_have_text(["10", "20", "30"])
    expect(page.locator(".opened")).to_contain_text("night.each.20")
    expect(rows(page).nth(1)).to_be_focused()


def test_a_search_ignores_accents_and_text_keeps_its_direction(project, view):
    hebrew = "שלום עולם!"
    steps = [{"name": "each", "loop": [{"city": "Zürich", "n": 1}, {"city": hebrew, "n": 12}]}]
    project.write("p.yaml", json.dumps({"steps": steps}))
    project.cli("run", "p.yaml")
    page = view()
    # Where each of some characters stands, from the left.
    places = """(cell, marks) => [...marks].map((mark) => {
        const walker = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = new Range();
        while (walker.nextNode() && !walker.currentNode.data.includes(mark));
        const at = walker.currentNode.data.indexOf(mark);
        range.setStart(walker.currentNode, at), range.setEnd(walker.currentNode, at + 1);
        return range.getBoundingClientRect().left;
    })"""
    rows(page).last.click()
    for place, marks in ("td.item", "c!עשn2"), (".opened dd", "!עש"):
        lefts = page.locator(place, has_text=hebrew).evaluate(places, marks)
        assert lefts == sorted(lefts)
    page.get_by_role("searchbox").fill("ZURICH")
    expect(rows(page)).to_have_text(["1"])


def test_a_child_opens_to_its_steps_log_and_records(shops, view):
    page = view()
    rows(page).first.click()
    child = page.locator(".opened")
    expect(child).to_contain_text("night.each.7")
    expect(child.locator(".title b")).to_have_text(["greet", "pages", "save", "route", "pay"])
    expect(child.locator(".log")).to_contain_text("hello from aisle-49")
    expect(child.locator(".records li")).to_have_text(["orders.csv3 B"])
    child.locator("summary", has_text="pages").click()
    expect(child.locator("td.item")).to_have_text(["front", "back"])
    page.locator(".tree summary", has_text="runs export").click()
    expect(page.locator(".tree .log")).to_contain_text("hello from aisle-693")


def test_a_bar_of_the_timeline_opens_its_row(shops, view):
    page = view()
    page.locator('[data-route=each] .span[title^="#29 "]').dispatch_event("click")
    expect(page.locator(".opened")).to_contain_text("night.each.29")


def test_the_keyboard_is_enough(shops, view):
    page = view()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("/", "Shift+Tab", "Shift+Tab", "Shift+Tab", "Space")
    expect(rows(page)).to_have_text(["7", "10", "20", "30"])
    press("/")
    page.keyboard.type("route")
    press("Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter")
    expect(page.locator(".opened")).to_contain_text("night.each.20")
    press("Enter", "End")
    expect(page.locator(".opened")).to_have_count(0)
    expect(rows(page).last).to_be_focused()


def test_the_page_follows_a_dark_theme_and_fits_a_narrow_screen(shops, view):
    page = view(viewport={"width": 340, "height": 700})
    for scheme, is_dark in ("light", False), ("dark", True):
        page.emulate_media(color_scheme=scheme)
        colours = page.locator("body").evaluate(
            "body => ['backgroundColor', 'color'].map((name) => getComputedStyle(body)[name])"
        )
        paper, ink = (int(re.search(r"\d+", colour)[0]) for colour in colours)
        assert (ink - paper if is_dark else paper - ink) > 180
    open_everything(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_hostile_text_in_every_field_stays_text(project, view):
    name = "<img src=x onerror=alert(1)>$title"
    text = f"</script></title><!--<script>{name}\"'&amp;\u202e"
    child = [
        {"name": text, "params": {"output": "{{ text }}"}},
        {"action": "file.write", "params": {"record": name, "text": "x"}},
        {"action": "fail", "condition": "bad", "params": {"message": "{{ text }}"}},
    ]
    items = [{"text": text, text: text, "bad": bad, "__proto__": text} for bad in (False, True)]
    loop = {"name": text, "action": "loop.rows", "params": {"rows": items, "pipeline": f"{name}2"}}
    keyed = {"name": "keyed", "loop": [text], "key": "{{ item }}"}
    project.write(f"{name}2.yaml", json.dumps({"steps": child, "output": "{{ text }}"}))
    project.write(f"{name}.yaml", json.dumps({"steps": [keyed, loop]}))
    assert project.cli("run", f"{name}.yaml").returncode == 1
    page = view()
    open_everything(page)
    shown = text.replace("\u202e", r"\u202e")
    places = ".tree b", "h2", ".error", ".cause", "td.item", "td.result", "dt", "dd", ".log"
    for place in *places, ".opened summary":
        expect(page.locator(place, has_text=shown).first).to_be_visible()
    expect(page.locator(".opened .records").first).to_contain_text(name)
    expect(page.locator("h1")).to_have_text(name)
    assert page.title().startswith(name)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_page_says_what_it_left_out_and_how_to_get_it(project, view):
    project.write(
        "p.yaml",
        """
        steps:
          - name: all of them
            action: fail
            params: {message: "{{ 'wide ' * 290 }}"}
            loop: "{{ range(6000) | list }}"
            pause: 0
            on_error: finish
        """,
    )
    project.cli("run", "p.yaml", "--run-id", "big")
    page = view()
    expect(page.locator(".left-out")).to_have_text(
        re.compile(r"lists (5,\d+) of 6,000 items, with \1 of the 6,000 failures")
    )
    page.get_by_role("searchbox").fill("#5999")
    expect(page.get_by_role("status")).to_have_text(
        re.compile(r"No row matches. \d+ more rows had no room in this page, and could not be")
    )
    expect(page.locator(".left-out code")).to_have_text("loopkit show big --step 'all of them'")
    expect(page.locator(".log .note")).to_contain_text("lines left out. For all: loopkit logs big")
    expect(page.get_by_role("img", name="items finished in each")).to_be_visible()


def test_a_live_run_and_then_its_remains_are_shown_as_they_are(project, view):
    project.write(
        "p.yaml",
        """
        steps:
          - name: each
            loop: [0, 600, 0]
            pause: 0
            steps:
              - {name: say, params: {output: "{{ item }}"}}
              - {name: nap, action: sleep, params: {seconds: "{{ item }}"}}
              - {name: wake, action: sleep, params: {seconds: 0}}
          - {name: notify}
        """,
    )
    with project.start("run", "p.yaml", "--run-id", "slow") as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["0\n", "600\n"]
            live = view()
        finally:
            process.kill()
    expect(live.locator(".figures li")).to_have_text(["1 running", "1 succeeded", "1 not started"])
    expect(live.locator("header")).to_contain_text("still going")
    dead = view()
    expect(dead.locator(".figures li").first).to_have_text("1 interrupted")
    about = [re.compile("1 interrupted"), "2 times", "2 times · 1 interrupted", "", "not reached"]
    expect(dead.locator(".tree .step .about")).to_have_text(about)
    rows(dead).first.click()
    expect(dead.locator(".opened .step .about")).to_have_text(
        ["600", "was in flight", "not reached"]
    )
    expect(dead.locator("header .command")).to_have_text("loopkit resume slow")


def test_the_report_of_a_child_names_its_parent(shops, view):
    page = view("night.each.10")
    expect(page.locator("h1")).to_have_text("export")
    expect(page.locator("header")).to_contain_text(re.compile("Child ofnight.*no route to shop-10"))
    expect(page.locator(".loop td.item")).to_have_text(["front", "back"])
    expect(page.locator(".own .records")).to_contain_text("orders.csv")


def test_the_deepest_nesting_and_an_empty_loop_are_shown(project, view):
    project.write("loopkit.toml", "max_depth = 100")
    project.write(
        "p.yaml",
        """
        steps:
          - {name: none, loop: []}
          - {name: down, action: loop.range, params: {start: 1, end: 1, pipeline: p}}
        """,
    )
    assert project.cli("run", "p.yaml").returncode == 1
    page = view()
    expect(page.locator(".loop")).to_have_count(50)
    expect(page.locator(".loop .heading").first).to_contain_text("0 items")
    expect(page.locator(".tree .note")).to_contain_text("152 more loops left without charts")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
