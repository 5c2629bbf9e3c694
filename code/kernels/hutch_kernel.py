"""Runs the calls of one Python context. protocol.go describes what it reads and writes."""

from __future__ import annotations

import ast
import builtins
import json
import linecache
import os
import signal
import site
import sys
import types
from contextlib import suppress
from typing import Any, NoReturn

import hutch_display
import hutch_notebook

REQUESTS, STDOUT, STDERR = 3, 4, 5
CO_COROUTINE = 0x80


def no_input(prompt: object = "") -> NoReturn:
    raise EOFError("input() has nobody to ask here: put the value in the code")


def set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class Kernel:
    def __init__(self) -> None:
        self.nonce = b""
        self.count = 0
        self.running = False
        self.pid = os.getpid()
        self.loop: Any = None
        # A module of its own, so that pickle finds the user's classes.
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")

    def send(self, fields: hutch_display.Fields, to: int = STDOUT) -> None:
        for stream in sys.stdout, sys.stderr:
            with suppress(Exception):
                stream.flush()
        data = b""
        for kind, value in fields:
            if isinstance(value, str):
                value = value.encode(errors="replace")
            data += b"\0%s%s\0%s" % (self.nonce, kind.encode(), value)
        rest = memoryview(data)
        while rest:
            # A child, such as node, may have changed that for all who share the pipe.
            os.set_blocking(to, True)
            rest = rest[os.write(to, rest) :]

    def interrupt(self, *_: object) -> None:
        if self.running:
            raise KeyboardInterrupt

    def evaluate(self, parts: list[types.CodeType]) -> object:
        """Returns the last part's value. If any awaits, all run on the loop; else none does, so asyncio.run works."""
        if not any(part.co_flags & CO_COROUTINE for part in parts):
            value = None
            for part in parts:
                value = eval(part, vars(self.main))
            return value
        import asyncio

        async def on_loop() -> object:
            for part in parts:
                value = eval(part, vars(self.main))
                if part.co_flags & CO_COROUTINE:
                    value = await value
            return value

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(on_loop())
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def execute(self, source: str) -> None:
        name = f"<call {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        tree = hutch_notebook.parse(source, name)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        last = []
        if tree.body and isinstance(final := tree.body[-1], ast.Expr):
            tree.body.pop()
            last = [compile(ast.Expression(final.value), name, "eval", flags, True)]
        # Both parts are compiled before either runs.
        value = self.evaluate([compile(tree, name, "exec", flags, True), *last])
        if value is not None and not source.rstrip().endswith(";"):
            vars(builtins)["_"] = value
            hutch_display.show(value, main=True)

    def describe(self, error: BaseException) -> hutch_display.Fields:
        import traceback

        if isinstance(error, SyntaxError) and not error.text:
            error.text = linecache.getline(error.filename or "", error.lineno or 0)
        told = traceback.TracebackException.from_exception(error)
        told.stack[:] = [f for f in told.stack if not f.filename.startswith("<hutch_")]
        if told.stack and not told.stack[0].filename.startswith("<call "):
            starts = [f.filename.startswith("<call ") for f in told.stack] + [True]
            del told.stack[: starts.index(True)]
        status = "130" if isinstance(error, KeyboardInterrupt) else "1"
        text = "".join(told.format()).rstrip()
        return [("N", type(error).__name__), ("V", str(told)), ("T", text), ("S", status)]

    def attempt(self, step: Any, *args: str) -> hutch_display.Fields:
        """Returns the fields that tell how the step failed."""
        try:
            try:
                self.running = True
                step(*args)
            finally:
                self.running = False
        except SystemExit as ended:
            if ended.code is None or isinstance(ended.code, int):
                return [("S", str(int(ended.code or 0)))]
            return self.describe(ended)
        except BaseException as error:
            return self.describe(error)
        finally:
            if os.getpid() != self.pid:
                os._exit(0)  # the child of a fork must not answer, or take requests
        return []

    def call(self, request: dict[str, Any]) -> None:
        self.nonce = request["nonce"].encode()
        if request.get("probe"):
            self.send([("B", ""), ("E", "")], STDERR)
            self.send([("B", ""), ("S", "0" if request["code"] in vars(self.main) else "1"), ("E", "")])
            return
        self.count += 1
        hutch_display.notebook = bool(request.get("notebook"))
        before = {name: os.environ.get(name) for name in request["env"]}
        set_environment(request["env"])
        signal.signal(signal.SIGINT, self.interrupt)
        # An install may have made the folder since it was found missing.
        sys.path_importer_cache.pop(site.USER_SITE or "", None)
        self.send([("B", "")], STDERR)
        self.send([("B", "")])
        failure = self.attempt(self.execute, request["code"])
        drawing = self.attempt(hutch_display.show_figures)
        set_environment(before)
        self.send([("E", "")], STDERR)
        self.send([*(failure or drawing), ("C", str(self.count)), ("E", "")])


def main() -> None:
    for descriptor in REQUESTS, STDOUT, STDERR:
        os.set_inheritable(descriptor, False)
    kernel = Kernel()
    signal.signal(signal.SIGINT, kernel.interrupt)
    hutch_display.install(kernel.send)
    vars(builtins).update(input=no_input, _hutch_line=hutch_notebook.run_line)
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        sys.path.append(site.getusersitepackages())
    # Only now, so that a project's json.py cannot stand in for ours.
    sys.path.insert(0, "")
    with open(REQUESTS, "rb") as requests:
        for line in requests:
            try:
                request = json.loads(line) if line.strip() else None
            except ValueError:
                continue  # its caller went away in mid-line
            if request:
                kernel.call(request)
