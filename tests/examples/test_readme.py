import re
import sqlite3
from contextlib import closing


def test_make_demo_refunds_once_and_says_so_the_second_time(checkout):
    demo, test = checkout.commands("README.md")[0].splitlines()
    assert test.startswith("make test")  # which is what runs this
    checkout.site.env["PLANWARD_REDIS_URL"] = "not for the demo"
    out = checkout.root / "examples/refund/out"

    first = checkout.shell(demo)
    assert "Plan refund-1042: success" in first
    assert "Refund 1: EUR 34.50 to Mira Holt for order 1042" in first
    written = (out / "receipt-1042.txt").stat().st_mtime_ns

    assert "nothing is done again" in checkout.shell(demo)
    assert (out / "receipt-1042.txt").stat().st_mtime_ns == written
    with closing(sqlite3.connect(out / "shop.db")) as shop:
        assert shop.execute("SELECT order_id, cents FROM refunds").fetchall() == [(1042, 3450)]
    assert not list(checkout.root.rglob(".planward"))


def test_the_agent_is_the_one_that_its_page_runs(checkout):
    assert checkout.blocks("README.md", "python")[0] == checkout.blocks("docs/guides/frameworks.md", "python")[0]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    """The file and the anchor, which may be empty, of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings(pytestconfig):
    root = pytestconfig.rootpath
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/*/README.md")]
    broken = [
        f"{page.relative_to(root)}: {target.name}#{anchor}"
        for page in pages
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_links_to_every_page_of_the_manual(pytestconfig):
    root = pytestconfig.rootpath.resolve()
    assert set(root.glob("docs/**/*.md")) - {target for target, _ in links(root / "README.md")} == set()


def test_every_example_has_a_test(pytestconfig):
    root = pytestconfig.rootpath
    examples = {plan.parent.name for plan in root.glob("examples/*/plan.yaml")}
    assert examples <= {test.stem.removeprefix("test_") for test in root.glob("tests/examples/test_*.py")}
