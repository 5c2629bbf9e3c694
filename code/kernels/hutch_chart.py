"""Describes what a matplotlib figure plots, as data. The names are those that E2B's clients read."""

from __future__ import annotations

import datetime
import re
from typing import Any, Dict

Chart = Dict[str, Any]


def describe(figure: Any) -> Chart | None:
    if not any(axes.has_data() for axes in figure.axes):
        return None
    charts = [describe_axes(axes) for axes in figure.axes]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure._suptitle and figure._suptitle.get_text(), "elements": charts}


def describe_axes(axes: Any) -> Chart:
    from matplotlib.collections import PathCollection
    from matplotlib.patches import PathPatch, Rectangle, Wedge

    lines = [line for line in axes.lines if not is_guide(line)]
    shapes = [*axes.patches, *axes.collections, *axes.images, *axes.artists, *axes.tables]

    def only(kind: type) -> bool:
        return all(isinstance(shape, kind) for shape in shapes)

    chart: Chart = {"type": "unknown", "elements": []}
    if not shapes:
        series = [(name_of(line, "_child", "Line "), zip(*line.get_data())) for line in lines]
        chart = points("line", axes, series)
    elif only(PathPatch):
        chart = boxes(axes) or chart
    elif lines:
        pass  # a mixture has no type
    elif only(PathCollection):
        chart = points("scatter", axes, [(dots.get_label(), dots.get_offsets().tolist()) for dots in shapes])
    elif only(Wedge):
        chart = {"type": "pie", "elements": [slice_of(wedge) for wedge in shapes]}
    elif only(Rectangle):
        chart = bars(axes)
    return {**chart, "title": axes.get_title() or None}


def is_guide(line: Any) -> bool:
    """A level or upright stroke marks a value, and is no series."""
    drawn = line.get_xydata()
    return len(drawn) == 2 and bool((drawn[0] == drawn[1]).any())


def name_of(artist: Any, unnamed: str, instead: str) -> str:
    return re.sub("^" + unnamed, instead, str(artist.get_label()))


def captions(axes: Any, sideways: bool = False) -> Chart:
    """x is the axis of the categories, whichever way they are drawn."""
    found: Chart = {}
    for name, label in zip("yx" if sideways else "xy", (axes.get_xlabel(), axes.get_ylabel())):
        unit = re.search(r"(?<=\s\()[^)]*(?=\))|(?<=\[)[^]]*(?=])", label)
        found.update({name + "_label": label or None, name + "_unit": unit and unit[0]})
    return found


def tick_labels(axis: Any) -> list[str]:
    return [label.get_text() for label in axis.get_ticklabels()]


def coordinate(value: Any) -> str | float:
    if type(value).__name__ == "datetime64":
        return str(value.astype("datetime64[s]"))
    if isinstance(value, datetime.date):
        return value.isoformat()
    return value if isinstance(value, str) else float(value)


def points(kind: str, axes: Any, series: list[tuple[str, Any]]) -> Chart:
    from matplotlib.dates import num2date

    chart = {"type": kind, **captions(axes)}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        ticks, labels, scale = [float(tick) for tick in axis.get_ticklocs()], tick_labels(axis), axis.get_scale()
        converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        if "Date" in type(converter).__name__:
            ticks, scale = [num2date(tick).isoformat() for tick in ticks], "datetime"
        elif scale == "linear" and all(ticks[i] == i and label != str(i) for i, label in enumerate(labels)):
            scale = "categorical"
        chart.update({name + "_ticks": ticks, name + "_tick_labels": labels, name + "_scale": scale})
    chart["elements"] = [
        {"label": label, "points": [[coordinate(x), coordinate(y)] for x, y in pairs]} for label, pairs in series
    ]
    return chart


def slice_of(wedge: Any) -> Chart:
    angle = abs(float(wedge.theta2) - float(wedge.theta1))
    return {"label": wedge.get_label(), "angle": round(angle, 4), "radius": wedge.r}


def bars(axes: Any) -> Chart:
    groups = [group for group in axes.containers if hasattr(group, "patches")]
    sideways = any(group.orientation == "horizontal" for group in groups)
    labels = tick_labels(axes.yaxis if sideways else axes.xaxis)
    elements = []
    for group in groups:
        name = name_of(group, "_container", "Group ")
        for i, bar in enumerate(group.patches):
            x, y, width, height = (float(number) for number in bar.get_bbox().bounds)
            middle, value = (y + height / 2, bar.get_width()) if sideways else (x + width / 2, bar.get_height())
            # The ticks of a histogram do not name its bars.
            label = labels[i] if len(labels) == len(group.patches) else f"{middle:g}"
            elements.append({"label": label, "group": name, "value": float(value)})
    return {"type": "bar", **captions(axes, sideways), "elements": elements}


def boxes(axes: Any) -> Chart | None:
    """Each box is followed by its lines, of which the first two are whiskers that start at the quartiles."""
    drawn = [line.get_xydata() for line in axes.lines]
    each, rest = divmod(len(drawn), len(axes.patches))
    if each < 3 or rest or any(len(whisker) != 2 for whisker in drawn[:2]):
        return None
    corners = axes.patches[0].get_path().vertices
    sideways = bool(corners[0][1] != corners[1][1])
    along, elements = 0 if sideways else 1, []
    for i, label in enumerate(tick_labels(axes.yaxis if sideways else axes.xaxis)[: len(axes.patches)]):
        low, high, *others = ([float(value) for value in line[:, along]] for line in drawn[i * each : (i + 1) * each])
        marks = list(zip(axes.lines[i * each + 2 :], others))
        strokes = [values[0] for line, values in marks if line.get_linestyle() != "None"]
        dots = [value for line, values in marks if line.get_linestyle() == "None" for value in values]
        elements.append(
            {
                "label": label,
                "min": low[1],
                "first_quartile": low[0],
                "median": strokes[2 if len(strokes) > 2 else 0],  # after the caps, if there are any
                "third_quartile": high[0],
                "max": high[1],
                "outliers": [value for value in dots if not low[1] <= value <= high[1]],
            }
        )
    return {"type": "box_and_whisker", **captions(axes, sideways), "elements": elements}
