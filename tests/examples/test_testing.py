"""The tests and the script of docs/guides/testing.md, as they stand there."""

FOLDER = "examples/review"


def test_the_pages_tests_pass_under_a_users_own_pytest(checkout):
    [tests] = checkout.blocks("docs/guides/testing.md", "python")
    (checkout.root / FOLDER / "test_plan.py").write_text(tests)
    (checkout.root / FOLDER / "pytest.ini").touch()
    assert "2 passed" in checkout.shell("pytest", FOLDER)
    assert not (checkout.root / FOLDER / "out").exists()


def test_the_pages_script_rehearses_with_no_effect(checkout):
    [script], [command] = checkout.blocks("docs/guides/testing.md", "yaml"), checkout.commands("docs/guides/testing.md")
    (checkout.root / FOLDER / "stubs.yaml").write_text(script)
    printed = checkout.shell(command, FOLDER)
    assert "Plan refund-2077: success" in printed and "stubs took 3 calls" in printed
    assert not any((checkout.root / FOLDER / name).exists() for name in ("out", ".planward"))
