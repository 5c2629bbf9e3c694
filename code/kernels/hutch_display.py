"""Turns values and matplotlib's figures into displays."""

from __future__ import annotations

import builtins
import io
import json
import math
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Callable, List, Tuple, Union

import hutch_chart

Fields = List[Tuple[str, Union[str, bytes]]]

FORMS = {"html": "h", "markdown": "m", "svg": "s", "latex": "l", "png": "p", "jpeg": "j", "pdf": "f", "json": "o"}
CJK_FONTS = (
    *("Noto Sans CJK", "Noto Sans SC", "Source Han Sans", "WenQuanYi", "PingFang", "Hiragino Sans"),
    *("Microsoft YaHei", "SimHei", "Arial Unicode", "Droid Sans Fallback", "Noto Serif CJK"),
)
MOST_ROWS = 1000
MEDIA = {
    **{"text/html": "h", "text/markdown": "m", "image/svg+xml": "s", "text/latex": "l"},
    **{"application/javascript": "x", "application/json": "o", "image/png": "p", "image/jpeg": "j"},
}

send: Callable[[Fields], None]
# Whether the call has Notebook set.
notebook = False


def is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value cannot be of a module that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any) -> Any:
    """Puts numpy's values, dates and NaN as JSON can hold them."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        return plain(value.tolist())
    if is_a(value, "datetime", "date"):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def bundled(value: Any) -> Fields:
    bundle = value._repr_mimebundle_(include=None, exclude=None)
    bundle = bundle[0] if isinstance(bundle, tuple) else bundle
    found = [(MEDIA[media], data) for media, data in bundle.items() if media in MEDIA]
    return [(kind, json.dumps(data) if kind == "o" else data) for kind, data in found]


def binary(kind: str, data: str | bytes) -> str | bytes:
    """A picture may come as base64, which is how a notebook holds it."""
    if kind in "pjf" and isinstance(data, str):
        import base64

        return base64.b64decode(data)
    return data


def forms(value: Any) -> Fields:
    fields: Fields = []
    if is_a(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        try:
            value.savefig(picture, format="png", bbox_inches="tight")
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close(value)
        with suppress(Exception):  # the picture is still worth having
            if notebook and (chart := hutch_chart.describe(value)):
                fields.append(("c", json.dumps(plain(chart), ensure_ascii=False)))
        return [("p", picture.getvalue()), *fields]
    for form, kind in ({**FORMS, "javascript": "x"} if notebook else FORMS).items():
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
                fields.append((kind, binary(kind, data)))
    if notebook and hasattr(type(value), "_repr_mimebundle_"):
        with suppress(Exception):
            had = dict(fields)
            fields += [
                (k, binary(k, data)) for k, data in bundled(value) if k not in had and isinstance(data, (str, bytes))
            ]
    if notebook and is_a(value, "pandas", "DataFrame"):
        with suppress(Exception):
            whole = value.astype(object).where(value.notna(), None)
            columns = {str(name): plain(column.tolist()) for name, column in whole.items()}
            fields.append(("d", json.dumps(columns, ensure_ascii=False, default=str)))
    elif is_a(value, "pandas", "DataFrame"):
        with suppress(Exception):
            table = value.head(MOST_ROWS).to_json(orient="values", date_format="iso", default_handler=str)
            rows = json.loads(table)
            columns = {str(name): [row[i] for row in rows] for i, name in enumerate(value.columns)}
            fields.append(("d", json.dumps(columns, ensure_ascii=False)))
    elif type(value) in (dict, list) or notebook and isinstance(value, (dict, list)) and "o" not in dict(fields):
        with suppress(TypeError, ValueError, RecursionError):
            fields.append(("o", json.dumps(plain(value) if notebook else value, ensure_ascii=False, allow_nan=False)))
    return fields


def show(value: object, main: bool = False) -> None:
    send([("M" if main else "D", ""), ("t", repr(value)), *forms(value), ("O", "")])


def display(*values: object, **_: object) -> None:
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


def adapt_pictures(module: Any) -> None:
    save = module.Image.save

    def save_and_show(self: Any, fp: Any, *args: Any, **named: Any) -> None:
        save(self, fp, *args, **named)
        # Not for matplotlib's savefig, whose figure is shown anyway.
        if notebook and isinstance(fp, str) and not sys._getframe(1).f_globals["__name__"].startswith("matplotlib"):
            show(self)

    module.Image.save = save_and_show
    module.Image.show = lambda self, title=None: show(self)


ADAPTERS: dict[str, Callable[[Any], None]] = {
    "matplotlib.font_manager": adapt_fonts,
    "matplotlib.pyplot": lambda module: setattr(module, "show", show_figures),
    "matplotlib.figure": lambda module: setattr(module.Figure, "show", lambda self, warn=True: show(self)),
    "PIL.Image": adapt_pictures,
    "IPython.core.display_functions": lambda module: setattr(module, "display", display),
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
