"""Turns values and matplotlib's figures into displays."""

from __future__ import annotations

import builtins
import io
import json
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, List, Tuple, Union

Fields = List[Tuple[str, Union[str, bytes]]]

FORMS = {"html": "h", "markdown": "m", "svg": "s", "latex": "l", "png": "p", "jpeg": "j", "pdf": "f", "json": "o"}
CJK_FONTS = (
    *("Noto Sans CJK", "Noto Sans SC", "Source Han Sans", "WenQuanYi", "PingFang", "Hiragino Sans"),
    *("Microsoft YaHei", "SimHei", "Arial Unicode", "Droid Sans Fallback", "Noto Serif CJK"),
)
MOST_ROWS = 1000

send: Callable[[Fields], None]


def is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value cannot be of a module that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def forms(value: Any) -> Fields:
    if is_a(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        try:
            value.savefig(picture, format="png", bbox_inches="tight")
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close(value)
        return [("p", picture.getvalue())]
    fields: Fields = []
    for form, kind in FORMS.items():
        method = f"_repr_{form}_"
        # Asking the type keeps out classes, and objects that make up any attribute.
        if not hasattr(type(value), method) or (form == "jpeg" and "p" in dict(fields)):
            continue
        with suppress(Exception):  # the text is still worth having
            data = getattr(value, method)()
            data = data[0] if isinstance(data, tuple) else data
            if form == "json" and data is not None:
                data = json.dumps(data, ensure_ascii=False, allow_nan=False)
            if isinstance(data, (str, bytes)):
                fields.append((kind, data))
    if is_a(value, "pandas", "DataFrame"):
        with suppress(Exception):
            table = value.head(MOST_ROWS).to_json(orient="values", date_format="iso", default_handler=str)
            rows = json.loads(table)
            columns = {str(name): [row[i] for row in rows] for i, name in enumerate(value.columns)}
            fields.append(("d", json.dumps(columns, ensure_ascii=False)))
    elif type(value) in (dict, list):
        with suppress(TypeError, ValueError, RecursionError):
            fields.append(("o", json.dumps(value, ensure_ascii=False, allow_nan=False)))
    return fields


def show(value: object, main: bool = False) -> None:
    send([("M" if main else "D", ""), ("t", repr(value)), *forms(value), ("O", "")])


def display(*values: object) -> None:
    for value in values:
        show(value)


def show_figures(*_: object, **__: object) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for number in pyplot.get_fignums():
                show(pyplot.figure(number))
        finally:
            pyplot.close("all")  # or one that cannot be drawn would fail every later call


def adapt_fonts(module: Any) -> None:
    """Puts a CJK font behind whichever are chosen, since styles and the code itself overwrite rcParams."""
    manager = module.fontManager
    fonts = sorted(manager.ttflist, key=lambda font: font.weight != 400)
    font = next((font for name in CJK_FONTS for font in fonts if font.name.startswith(name)), None)
    if font is None:
        return
    if find := getattr(manager, "_find_fonts_by_props", None):
        manager._find_fonts_by_props = lambda *args, **named: [*find(*args, **named), font.fname]
    else:  # before 3.6 there is no fallback
        module.rcParams["font.sans-serif"].insert(0, font.name)
    # Code often asks for SimHei, which would be missed aloud for each piece of text.
    module._log.addFilter(lambda record: not str(record.msg).startswith("findfont:"))


ADAPTERS: dict[str, Callable[[Any], None]] = {
    "matplotlib.font_manager": adapt_fonts,
    "matplotlib.pyplot": lambda module: setattr(module, "show", show_figures),
    "matplotlib.figure": lambda module: setattr(module.Figure, "show", lambda self, warn=True: show(self)),
    "PIL.Image": lambda module: setattr(module.Image, "show", lambda self, title=None: show(self)),
}


class Adapter:
    """Adapts a library once the code imports it, so that no other call pays for loading it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in ADAPTERS else None
        if spec is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_adapt(module: Any) -> None:
            load(module)
            ADAPTERS[name](module)

        loader.exec_module = load_and_adapt
        return spec


def install(sender: Callable[[Fields], None]) -> None:
    global send
    send = sender
    os.environ.setdefault("MPLBACKEND", "agg")
    sys.meta_path.insert(0, Adapter())
    vars(builtins)["display"] = display
