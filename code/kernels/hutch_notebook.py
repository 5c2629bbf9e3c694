"""The ! and % lines of notebooks, and how this Python gets a package."""

from __future__ import annotations

import ast
import os
import re
import sys
import textwrap

LINE = r"(\s*)(!.+|%(?:pip|cd|env|matplotlib)\b.*)"


def parse(source: str, name: str) -> ast.Module:
    """Rewrites only lines that Python rejects, so that strings stay as they are."""
    while True:
        try:
            return ast.parse(source, name)
        except SyntaxError as error:
            if isinstance(error, IndentationError) and source != (flush := textwrap.dedent(source)):
                source = flush  # as code in another program's string often is
                continue
            lines, at = source.split("\n"), (error.lineno or 0) - 1
            found = re.match(LINE, lines[at]) if 0 <= at < len(lines) else None
            if not found:
                if magic := 0 <= at < len(lines) and re.match(r"\s*(%%?[a-zA-Z]\w*)", lines[at]):
                    error.msg = f"{magic[1]} is not supported; only !command, %pip, %cd, %env and %matplotlib are"
                raise
            lines[at] = f"{found[1]}_hutch_line({found[2].strip()!r})"
            source = "\n".join(lines)


def installer() -> str:
    """Returns a command that lacks only the packages' names, or nothing without pip and uv."""
    import shlex
    import shutil
    import site
    import sysconfig
    from importlib.util import find_spec

    python = shlex.quote(sys.executable)
    in_venv = sys.prefix != sys.base_prefix
    managed = not in_venv and os.path.exists(sysconfig.get_path("stdlib") + "/EXTERNALLY-MANAGED")
    in_place = in_venv or not managed and writable(sysconfig.get_path("purelib"))
    if shutil.which("uv"):
        target = "" if in_place else " --target " + shlex.quote(site.getusersitepackages())
        return f"uv pip install --python {python}{target}"
    if find_spec("pip"):
        return f"{python} -m pip install" + " --user" * (not in_place) + " --break-system-packages" * managed
    return ""


def writable(folder: str) -> bool:
    """Tries it, since access(2) knows nothing of Landlock."""
    import tempfile

    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def run_line(line: str) -> None:
    import importlib
    import shlex
    import subprocess

    word, _, rest = line.partition(" ")
    if word == "%cd":
        os.chdir(os.path.expanduser(rest.strip().strip("'\"") or "~"))
    elif word == "%env":
        name, *value = re.split(r"\s*=\s*|\s+", rest.strip(), maxsplit=1)
        if value:
            os.environ[name] = value[0]
        else:
            print(os.environ.get(name, ""))
    elif word != "%matplotlib":  # figures are captured anyway
        command = line[1:].strip()
        pip = re.match(r"(?:python3? -m |uv )?pip3? +(install\b)?", command)
        if pip and pip[1] and (install := installer()):
            command = install + command[pip.end() :]
        elif word == "%pip":
            command = f"{shlex.quote(sys.executable)} -m {command}"
        shell = "/bin/bash" if os.path.exists("/bin/bash") else None
        if status := subprocess.call(command, shell=True, executable=shell):
            print(f"[{line} ended with status {status}]", file=sys.stderr)
        importlib.invalidate_caches()
