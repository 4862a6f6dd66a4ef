import numpy as np
import pytest

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column

SPECIES = ["setosa", "versicolor", "virginica"]
UCI, FISHER = [876.5, 458.1, 563.8, 179.8], [876.5, 458.6, 563.7, 179.9]


def test_all_nine_layouts_give_the_standard_columns(data_dir, drain):
    paths = sorted((data_dir / "iris").iterdir())
    assert len(paths) == 9
    for path in paths:
        table = drain(path, kind="iris")
        assert table.info.columns == {
            "features": Column("float32", (4,)),
            "label": Column("int64", classes=SPECIES),
        }
        assert np.sum(table.values["features"], axis=0).round(2).tolist() in (UCI, FISHER), path
        assert table.values["label"] == np.repeat(SPECIES, 50).tolist(), path


@pytest.mark.parametrize(
    "text",
    [
        "1,4,setosa,versicolor,virginica\n5.5,3.5,1.5,0.5,2\n",
        "5.5,3.5,1.5,0.5,Iris-virginica\n",
        "Species;Petal Width;Petal Length;Sepal Width;Sepal Length;Id\nVirginica;0,5;1,5;3,5;5,5;1\n",
    ],
)
def test_measurements_come_in_the_standard_order(read, text):
    assert read(text, "iris").values == {"features": [[5.5, 3.5, 1.5, 0.5]], "label": ["virginica"]}


@pytest.mark.parametrize(
    ("text", "message"), [("a,b\n1,2\n", "is not Iris"), ("5.5,3.5,1.5,0.5,rose\n", "'rose' is not one of")]
)
def test_another_table_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "iris")
