import enum
import random
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import pytest

from deepseek_harness.schema import SchemaError, shape_of, signature_of


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int = 0


class Options(TypedDict):
    name: str
    deep: NotRequired[bool]


@dataclass
class Settings:
    max_size: int
    points: list[Point] = field(default_factory=list)
    note: str | None = None

    def __post_init__(self):
        if self.max_size < 0:
            raise ValueError("max_size must not be negative")


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, "5", 5),
        (int, 5.0, 5),
        (float, "0.5", 0.5),
        (bool, "False", False),
        (str, 404, "404"),
        (int | None, None, None),
        (int | str, "5", "5"),
        (Literal[1, 2], "2", 2),
        (Colour, "red", Colour.RED),
        (list[int], "[1, 2]", [1, 2]),
        (tuple[str, ...], ["a"], ("a",)),
        (dict[str, int], {"a": "1"}, {"a": 1}),
        (Any, [None], [None]),
        (Options, {"Name": "n"}, {"name": "n"}),
        (Settings, {"maxSize": 1, "points": [{"x": 2}], "note": None}, Settings(1, [Point(2)])),
    ],
)
def test_values_with_one_reading_are_accepted(hint, given, expected):
    checked = shape_of(hint).check(given, "v")
    assert checked == expected and type(checked) is type(expected)


@pytest.mark.parametrize(
    ("hint", "given", "message"),
    [
        (int, True, "v must be a whole number, not a boolean"),
        (int, 1.5, "v must be a whole number"),
        (float, "NaN", "v must be a finite number"),
        (bool, 1, "v must be true or false"),
        (str, 1.10, "v must be a string, not a number"),
        (str, {"a": 1}, "v must be a string, not an object"),
        (Literal[1], True, "v must be one of: 1"),
        (list[int], "[1, 2", "v must be an array"),
        (Settings, {}, "v.max_size must be given"),
        (Settings, {"max_size": None}, "v.max_size must be a whole number, not null"),
        (Settings, {"max_siez": 1}, "v.max_siez is unknown. Did you mean max_size?"),
        (Settings, {"max_size": 1, "maxSize": 2}, "given twice"),
        (Settings, {"max_size": -1}, "v: max_size must not be negative"),
        (Settings, {"max_size": 1, "points": [{"x": "a"}]}, "v.points[0].x must be"),
    ],
)
def test_misfits_are_named(hint, given, message):
    with pytest.raises(SchemaError) as caught:
        shape_of(hint).check(given, "v")
    assert message in str(caught.value)


def test_a_function_describes_itself():
    def plot(canvas: Colour, at: Point, label: Annotated[str, "Short."] = "", size: int | None = 1):
        """Draw a point.

        Args:
            at (Point): Where it goes,
                as in: pixels.
            size: How big.

        Points may overlap.
        """

    signature = signature_of(plot, supplied=Colour)
    whole = {"type": "integer"}
    point = {"type": "object", "properties": {"x": whole, "y": whole}, "required": ["x"]}
    assert signature.description == "Draw a point.\n\nPoints may overlap."
    assert signature.supplied == "canvas"
    assert signature.fields.schema == {
        "type": "object",
        "properties": {
            "at": {**point, "description": "Where it goes, as in: pixels."},
            "label": {"type": "string", "description": "Short."},
            "size": {**whole, "description": "How big."},
        },
        "required": ["at"],
    }


def test_a_function_that_json_cannot_call_is_refused():
    def bare(x): ...
    def spread(*x: int): ...
    def odd(x: bytes): ...

    for function in (bare, spread, odd):
        with pytest.raises(TypeError, match=f"parameter x of {function.__name__}"):
            signature_of(function)


def test_any_json_either_fits_or_raises_a_schema_error():
    draw, shape, fitted = random.Random(1), shape_of(Settings), 0
    names = ["max_size", "points", "note", "x", "y"]

    def value(depth):
        kind = draw.randrange(4 if depth else 1)
        if kind == 0:
            return draw.choice([None, True, 0, -1, 2.5, 1e400, "7", "", "[]", "{", "9" * 5000])
        if kind == 1:
            return [value(depth - 1) for _ in range(draw.randrange(3))]
        return {draw.choice(names): value(depth - 1) for _ in range(draw.randrange(3))}

    for _ in range(20_000):
        try:
            settings = shape.check(value(3), "")
        except SchemaError:
            continue
        fitted += 1
        assert type(settings.max_size) is int and all(type(p) is Point for p in settings.points)
    assert fitted > 10
