"""Fails the image's build unless its programs, libraries and CJK fonts work."""

import importlib
import io
import re
import subprocess
import sys
from collections.abc import Callable

# Each command, and a pattern for the start of what it prints.
PROGRAMS = {
    "python --version": r"Python 3\.14\.",
    "pip --version": r"pip .*\(python 3\.14\)",
    "uv --version": r"uv \d",
    "node --version": r"v24\.",
    "bash -lc 'node --version'": r"v24\.",
    "node20 --version": r"v20\.",
    "npm --version": r"\d",
    "bun --version": r"1\.3\.",
    "git --version": r"git version \d",
    "gcc --version": r"gcc ",
    "make --version": r"GNU Make \d",
    "pdftoppm -v": r"pdftoppm version \d",
}

LIBRARIES = """
    pandas numpy scipy.stats sklearn statsmodels.api matplotlib.pyplot seaborn
    openpyxl xlsxwriter xlrd docx pptx pypdf pdfplumber reportlab pdf2image pypdfium2
    PIL.Image pyarrow.parquet sympy mpmath httpx orjson tqdm pytz
"""

# Simplified and traditional Chinese, hiragana, katakana and hangul, two of each.
CJK = "汉语漢體あんカナ한글"


def check_program(command: str, pattern: str) -> None:
    status, output = subprocess.getstatusoutput(command)
    if status != 0 or not re.match(pattern, output):
        sys.exit(f"{command}: want {pattern}, got status {status} and {output!r}")
    print(f"{command}: {output.splitlines()[0]}")


def check_library(name: str) -> None:
    importlib.import_module(name)
    print(name, getattr(sys.modules[name.partition(".")[0]], "__version__", ""))


def draw_with_matplotlib(char: str) -> bytes:
    from matplotlib.figure import Figure

    figure, pixels = Figure(figsize=(1, 1)), io.BytesIO()
    figure.text(0.2, 0.2, char, size=40)
    figure.savefig(pixels, format="raw")
    return pixels.getvalue()


def draw_with_poppler(char: str) -> bytes:
    """Draws a PDF that embeds no font, so poppler has to find one in the image."""
    from pdf2image import convert_from_bytes
    from reportlab.pdfbase.cidfonts import UnicodeCIDFont
    from reportlab.pdfbase.pdfmetrics import registerFont
    from reportlab.pdfgen.canvas import Canvas

    font = "HYGothic-Medium" if char >= "가" else "STSong-Light"
    registerFont(UnicodeCIDFont(font))
    canvas = Canvas(io.BytesIO(), pagesize=(72, 72))
    canvas.setFont(font, 40)
    canvas.drawString(14, 14, char)
    return bytes(convert_from_bytes(canvas.getpdfdata())[0].tobytes())


def check_cjk(draw: Callable[[str], bytes]) -> None:
    """Without a font, characters of one script come out as the same box, or blank."""
    seen = {draw(" "): " "}
    for char in CJK:
        if (twin := seen.setdefault(draw(char), char)) != char:
            sys.exit(f"{draw.__name__}: {char!r} looks like {twin!r}: no CJK font")
    print(f"{draw.__name__}: {CJK}")


if __name__ == "__main__":
    for command, pattern in PROGRAMS.items():
        check_program(command, pattern)
    for name in LIBRARIES.split():
        check_library(name)
    check_cjk(draw_with_matplotlib)
    check_cjk(draw_with_poppler)
