from types import SimpleNamespace

from xlnet_retrieval.cli import console


def test_time_left_is_right_for_a_build_that_goes_on_after_a_stop(monkeypatch, capsys):
    second = 0
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: second))

    with console.progress("Indexing", "tokens") as report:
        for second in range(1, 121):  # half was done before, and the rest takes 1,000 seconds
            report(0.5 + second / 2000, 300 * second)

    assert capsys.readouterr().err.splitlines()[-1] == "Indexing  56%  300 tokens/s  0:14:40 left"
