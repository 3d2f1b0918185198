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


def test_a_tool_of_your_own(checkout):
    readme = (checkout.root / "README.md").read_text()
    (checkout.root / "hello").mkdir()
    for name, content in re.findall(r"`(hello/[\w.]+)`:\n\n```\w+\n(.*?)```", readme, re.DOTALL):
        (checkout.root / name).write_text(content)

    _, commands = checkout.commands("README.md")
    printed = checkout.shell(commands)

    assert "a person is asked" in printed
    assert printed.endswith("Hello\nThat took 6 characters.\n")


def test_the_agent_is_the_one_that_its_page_runs(checkout):
    assert checkout.blocks("README.md", "python")[0] == checkout.blocks("docs/guides/frameworks.md", "python")[0]


def test_links_lead_to_files(pytestconfig):
    root = pytestconfig.rootpath
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([\w./-]+)[#)]", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_example_has_a_test(pytestconfig):
    root = pytestconfig.rootpath
    examples = {plan.parent.name for plan in root.glob("examples/*/plan.yaml")}
    assert examples <= {test.stem.removeprefix("test_") for test in root.glob("tests/examples/test_*.py")}
