import sys


def test_the_page_works_as_written(checkout, site):
    [config], [tool, program], [printed] = (
        checkout.blocks("docs/guides/calls.md", kind) for kind in ("yaml", "python", "text")
    )
    site.start(workers=0)
    for name, text in {"planward.yaml": config, "bank.py": tool, "agent.py": program}.items():
        site.write(name, text)
    site.add_worker()
    assert checkout.shell(f"{sys.executable} agent.py") == printed
    assert (site.folder / "payments.txt").read_text() == "order-1042 3450\n"
