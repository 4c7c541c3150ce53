"""Edit what a package says about itself. This takes a millisecond, and needs no coremltools."""

import os
import shutil
from pathlib import Path

from gptlab.mil import container
from gptlab.spec.interface import STAMP_KEY
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Enumerated, Range


def stamp(recipe: Recipe, path: Path) -> None:
    """Record the recipe in the package, and declare its lengths if they are flexible."""
    file, model = container.open_model(path)
    model.description.metadata.userDefined[STAMP_KEY] = recipe.interface.stamp.dumps()
    if isinstance(shape := recipe.shape, Range | Enumerated):
        array = model.description.input[0].type.multiArrayType
        array.ClearField("ShapeFlexibility")
        array.shape[:] = [shape.default]
        if isinstance(shape, Range):
            array.shapeRange.sizeRanges.add(lowerBound=shape.lower, upperBound=shape.upper)
        else:
            for length in dict.fromkeys([shape.default, *shape.lengths]):  # coremltools' order
                array.enumeratedShapes.shapes.add(shape=[length])
    file.unlink()  # it may be a link to another package's
    file.write_bytes(model.SerializeToString())


def share(source: Path, path: Path) -> None:
    """A second package on the same bytes, where the file system has links."""

    def link(original: str, copy: str) -> None:
        try:
            os.link(original, copy)
        except OSError:
            shutil.copyfile(original, copy)

    shutil.copytree(source, path, copy_function=link)
