"""Type hints in, JSON Schema and checked values out. Serves tools, settings and worker replies."""

from .fields import Field, Fields, nearest
from .functions import Signature, signature_of
from .shapes import shape_of
from .values import Json, SchemaError, Shape, is_array, is_object

__all__ = [
    "Field",
    "Fields",
    "Json",
    "SchemaError",
    "Shape",
    "Signature",
    "is_array",
    "is_object",
    "nearest",
    "shape_of",
    "signature_of",
]
