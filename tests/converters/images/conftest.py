import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import lumen_store as ls


@pytest.fixture
def thumbnails():
    """Return what gives the pixels of each picture in a store's HTML view."""

    def of(path):
        found = re.findall(r"data:image/png;base64,([^\"]+)", ls.open(path)._repr_html_())
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(one)))) for one in found]

    return of
