"""The Tesseract program, which recognizes the text in a picture of a page (OCR)."""

import os
import shutil
import sys

from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.errors import ConfigError

_INSTALL = {
    "darwin": "brew install tesseract",
    "win32": "winget install UB-Mannheim.TesseractOCR, and add its folder to PATH",
}.get(sys.platform, "apt install tesseract-ocr, or your system's equivalent")
_MISSING = f"--ocr needs the tesseract program, which is not on PATH. Install it: {_INSTALL}"


def checked_language(language: str | None) -> str:
    """Check that Tesseract has the given languages, and return their codes."""
    import subprocess

    if (program := shutil.which("tesseract")) is None:
        raise ConfigError(_MISSING, param="ocr")
    listing = subprocess.run([program, "--list-langs"], capture_output=True, check=False).stdout
    installed = sorted(set(listing.decode(errors="replace").splitlines()[1:]) - {"osd"})
    language = language or "eng"
    for code in language.split("+"):
        if code not in installed:
            raise ConfigError(
                f"Tesseract has no language {code!r}; it has {', '.join(installed) or 'none'}. "
                "Name those with --ocr-language, or install another: German, for one, is deu, "
                "from apt install tesseract-ocr-deu or brew install tesseract-lang",
                param="ocr_language",
            )
    return language


def recognize(picture: bytes, dpi: int, language: str, place: Where, limits: Limits) -> str:
    """Run OCR on a picture. The text has a blank line between paragraphs."""
    import subprocess

    if (program := shutil.which("tesseract")) is None:  # as on another machine of a cluster
        raise input_error(place, _MISSING)
    # Mode 1 also finds which way up the page is.
    command = [program, "stdin", "stdout", "-l", language, "--dpi", str(dpi), "--psm", "1"]
    try:
        done = subprocess.run(
            command,
            input=picture,
            capture_output=True,
            check=False,
            timeout=limits.parse_timeout,
            env={"OMP_THREAD_LIMIT": "1", **os.environ},  # its threads crawl on a busy machine
        )
    except subprocess.TimeoutExpired:
        raise limits.too_slow(place) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise input_error(place, f"tesseract failed ({cause or done.returncode}). Omit --ocr")
    return done.stdout.decode(errors="replace")
