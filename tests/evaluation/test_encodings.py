"""`evaluate --encoding`, for files of ids, which have too little text to detect it from."""

import json

import pytest


@pytest.mark.parametrize("of_run", ["utf-8", "utf-16", "cp1251"])
@pytest.mark.parametrize(
    ("option", "run", "judgments"),
    [
        ("--qrels", "1 Q0 счёт 1 2.0 x\n1 Q0 акт 2 1.0 x\n", "1 0 акт 1\n"),
        (
            "--spans",
            '{"query-id": "1", "corpus-id": "счёт", "start": 0, "end": 9, "score": 2}\n'
            '{"query-id": "1", "corpus-id": "акт", "start": 0, "end": 9, "score": 1}\n',
            '{"query-id": "1", "corpus-id": "акт", "start": 2, "end": 5}\n',
        ),
    ],
)
def test_a_named_encoding_reads_the_files_that_are_not_unicode(
    cli, tmp_path, of_run, option, run, judgments
):
    (tmp_path / "run").write_text(run, of_run)
    (tmp_path / "gold").write_text(judgments, "cp1251")

    done = cli("evaluate", "run", option, "gold", "--metric=mrr", "--encoding=cp1251", "--json")

    assert json.loads(done.stdout) == {"run": {"mrr": 0.5}}


def test_an_unknown_encoding_is_wrong_usage(cli):
    assert "such as" in cli("evaluate", "run", "--qrels=gold", "--encoding=x", status=2).output
