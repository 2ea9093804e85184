"""Requests that schemathesis makes up from our OpenAPI description."""

import os
import subprocess
import sys

from tiny_models import PROSE

from xlnet_retrieval import Document

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"
EXAMPLES = os.environ.get("XLNET_RETRIEVAL_TEST_EXAMPLES", "8")  # for each route


def test_no_request_gets_a_5xx_and_answers_fit_the_description(start, empty, tmp_path):
    # The description's example, and short ids that made-up requests are likely to name.
    ids = ("reports/ferry.pdf", "0", "00")
    empty.add(Document(id, PROSE[:300], "Title", {"year": 2021}) for id in ids)
    client = start(writable=True)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json"]
    command += ["--checks", CHECKS, "--phases", "examples,coverage,fuzzing", "--seed", "0"]
    command += ["--max-examples", EXAMPLES, "--suppress-health-check", "all"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "PYTHONUTF8": "1"}

    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)

    report = (done.stdout + done.stderr).decode()
    print(report)
    assert done.returncode == 0
    assert "Tested: 19" in report
