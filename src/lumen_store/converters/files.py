"""Has moved to `inputs`."""

from lumen_store.converters.inputs.files import unpacked as unpacked
