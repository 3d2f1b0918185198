import sys

from ruamel.yaml import YAML


def test_the_page_works_as_written(checkout, site, bank):
    [config], [program], [printed] = (
        checkout.blocks("docs/guides/calls.md", kind) for kind in ("yaml", "python", "text")
    )
    site.start(**YAML(typ="safe").load(config))
    (checkout.root / "agent.py").write_text(program)
    assert checkout.shell(f"{sys.executable} agent.py") == printed
    assert [transfer["cents"] for transfer in bank.transfers] == [3450]
