import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lumen_store as ls
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.converters.tables.options import CsvOptions
from lumen_store.core.errors import FormatError, InputError, NotFoundError

pytestmark = pytest.mark.usefixtures("block_sizes")


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return out.getvalue()


CLEAN = 'id,name,price\n1,Müller,1.5\n2,"a, b",-2.25\n3,#7,4\n'
VALUES = {"id": [1, 2, 3], "name": ["Müller", "a, b", "#7"], "price": [1.5, -2.25, 4.0]}
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped({"README.txt": "Prices", "d/t.csv": CLEAN, "__MACOSX/d/._t.csv": "?"}),
    "write.table with spaces": '"id" "name" "price"\n"1" 1 "Müller" 1.5\n"2" 2 "a, b" -2.25\n"3" 3 "#7" 4\n',
    "write.table with tabs and no quotes": "id\tname\tprice\n1\t1\tMüller\t1.5\n2\t2\ta, b\t-2.25\n3\t3\t#7\t4\n",
    "comments above spaces": '# a b\nid name price\n1 Müller 1.5\n2 "a, b" -2.25\n3 #7 4\n',
    "tabs": "id\tname\tprice\n1\tMüller\t1.5\n2\ta, b\t-2.25\n3\t#7\t4\n",
    "bars": "id|name|price\n1|Müller|1.5\n2|a, b|-2.25\n3|#7|4\n",
    "decimal commas": "id;name;price\n1;Müller;1,5\n2;a, b;-2,25\n3;#7;4\n",
    "aligned with spaces": 'id  name    price\n 1  Müller   1.5 \n 2  "a, b"  -2.25\n 3  #7       4\n',
    "spaces": ' id , name , price \n 1 , Müller , 1.5 \n2,  "a, b" , -2.25\n3,\t#7,4\n',
    "all quoted": '"id","name","price"\n"1","Müller","1.5"\n"2","a, b","-2.25"\n"3","#7","4"\n',
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n  \n,,\n2") + ",,\n,,,,,\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "header with an empty cell": CLEAN.replace("\n", ",\n", 1),
    "rows with an empty cell": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "title": "Prices\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "title with a comma and quotes": '"Best" prices, 2024\n\n' + CLEAN,
    "title with an open quote": '"Best prices\n' + CLEAN,
    "export details": "Exported,2024-01-02\nBy,me\n\n" + CLEAN,
    "padded export details": "Exported,2024-01-02,\nBy,me,\n" + CLEAN,
    "comments": "# one, two, three, four\n# five\n" + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "write.csv": '"","id","name","price"\n"1",1,"Müller",1.5\n"2",2,"a, b",-2.25\n"3",3,"#7",4\n',
    "write.table": '"id","name","price"\n"1",1,"Müller",1.5\n"2",2,"a, b",-2.25\n"3",3,"#7",4\n',
    "pandas index": ',id,name,price\n0,1,Müller,1.5\n1,2,"a, b",-2.25\n2,3,#7,4\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    assert read(SAVED[form]).values == VALUES


def test_blank_rows_and_titles_are_reported(read):
    table = read("Prices\n" + CLEAN + ",,\n\n")
    assert table.skipped == 2
    assert "starts at row 2" in table.notes


@pytest.mark.parametrize(
    ("text", "first_column"),
    [
        ("1,2,3\n4,5,6\n", [1, 4]),
        ("5,1;3,5\n4,9;3,2\n", [5.1, 4.9]),
        ("5,2,\n4,5,6\n7,8,9\n", [5, 4, 7]),
        ("a,2,\nb,5,6\nc,8,9\n", ["a", "b", "c"]),
        ("NA,2.5\n4,5.5\n", [None, 4]),
        ("ham\tone\nham\ttwo\nspam\tthree\nham\tfour\n", ["ham", "ham", "spam", "ham"]),
        (" 0.5  18\n10.5   0\n", [0.5, 10.5]),
        ("7\n", [7]),
        ("M,?\nF,3\nM,5\n", ["M", "F", "M"]),
        ("M,,1\nF,3,2\nM,5,1\n", ["M", "F", "M"]),
        ("a_1.jpg,cat\na_2.jpg,dog\na_10.jpg,emu\n", ["a_1.jpg", "a_2.jpg", "a_10.jpg"]),
        ("1 2\n3 4\n5 600\n", [1, 3, 5]),
        ("# made today\n1,7\n3,4\n", [1, 3]),
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, text, first_column):
    assert read(text).values["column_1"] == first_column


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,2\n0.5,1.5,7.5\n0.1,0.2,0.3\n", ["0", "1", "2"]),
        ("country,2019,2020\nPeru,0.5,1.5\nChad,0.1,0.2\n", ["country", "2019", "2020"]),
        ("id,400,402,404\n1,5,3,9\n2,8,8,1\n", ["id", "400", "402", "404"]),
        ("m/s,Größe,../x\n1,2,3\n", ["m/s", "Größe", "../x"]),
        ("name,2023 votes\nAa,1292\nBb,55\n", ["name", "2023 votes"]),
        ("5%,95%\n1.5,2\n3,4\n", ["5%", "95%"]),
        ("country,2020,2019\nPeru,5,7\nChad,1,2\n", ["country", "2020", "2019"]),
        ("0,1,2,3\n5,3,9,1\n8,8,1,0\n", ["0", "1", "2", "3"]),
        ("age,mass,50\n5,3,9\n8,8,1\n", ["age", "mass", "50"]),
        ("# of items,price\n1,2\n", ["# of items", "price"]),
        ("# name,city\nAda,London\nAlan,Leeds\n", ["# name", "city"]),
        ('"Best" price,n\n1,2\n', ['"Best" price', "n"]),
        ("a,a,a_2\n1,2,3\n", ["a", "a_2_2", "a_2"]),
        ("a,b,\n1,2,x\n3,4,y\n", ["a", "b", "column_3"]),
        (",a\n17,2\n5,4\n", ["column_1", "a"]),
        ("Words\n\nq,a\nwhy,so\nhow,thus\n", ["q", "a"]),
        ("full name\nAda Lovelace\nAlan Turing\n", ["full name"]),
    ],
)
def test_any_header_names_the_columns(read, text, names):
    assert list(read(text).values) == names


@pytest.mark.parametrize(
    ("text", "message", "options", "rows"),
    [
        ("#####,2\n1,7\n2,9\n", "--no-header", {"header": False, "missing": "#####"}, 3),
        ("M,?\nF,3\nX,5\n", "--no-header", {"header": False}, 3),
        ("1,2,3\n1.5,2.7,3.1\n", "--no-header", {"header": False}, 2),
        ("country,2020\nPeru,5\nChad,7\n", "--header", {"header": True}, 2),
        ("0,1,2\n5,3,9\n8,8,1\n", "--header", {"header": True}, 2),
        ("Words\nq,a\nwhy,so\nhow,thus\n", "--skip-rows 1", {"skip_rows": 1}, 2),
        ("Words,\nq,a\nwhy,so\nhow,thus\n", "--skip-rows 1", {"skip_rows": 1}, 2),
        ("price\n1,5\n2,25\n", "--delimiter ';'", {"delimiter": ";"}, 2),
        ('n\ttext\n1\t"Hi" she said\n2\tok\n', "row 2.*--no-quotes", {"quotes": False}, 2),
        ('n\ttext\n1\tok\n2\t"Hi\n3\tok\n', "row 3.*--no-quotes", {"quotes": False}, 3),
        ('n\ttext\n1\t"Hi\n2\tok\n3\t"Ho\n', "row 2.*--no-quotes", {"quotes": False}, 3),
        ("k,n\na,1\nb,2\nTotal,3\n", "row, 4.*totals.*k=str", {"dtypes": {"k": str}}, 3),
        (CLEAN.encode("cp1252"), "UTF-8.*--encoding", {"encoding": "cp1252"}, 3),
        (CLEAN.encode("utf-16"), "UTF-8.*--encoding", {"encoding": "utf-16"}, 3),
        ("a,b\n", "no rows.*--no-header", {"header": False}, 1),
    ],
)
def test_a_doubtful_file_is_refused_with_the_flag_that_reads_it(read, text, message, options, rows):
    with pytest.raises(InputError, match=message):
        read(text)
    assert {len(cells) for cells in read(text, **options).values.values()} == {rows}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv is empty"),
        (" \n,\n", "t.csv is empty"),
        ('a,b\n"x\ny",2\n\nz,4\nw\nv,6\nu,7\n', "row 5, 'w', has 1 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "row 3, '3,4,5', has 3 cells"),
        ("id,name,note\n1,a,x\n2,b, c,\n3,d,\n4,e,\n", "row 3, '2,b, c,', has 4 cells"),
        ("id,price\n1,2,5\n2,3,25\n", "row 2, '1,2,5', has 3 cells"),
        ("By\tme\n\n1\t2\t3\n4\t5\t6\n", "row 3.*has 3 cells"),
        ("150,4,setosa,versicolor,virginica\n5.1,3.5,1.4,0.2,0\n4.9,3,1.4,0.2,0\n", "names or data"),
        ("a,b,c\n1,2\n3,4\n", "row 2, '1,2', has 2 cells"),
        ("t,v\n1,2\n3,4\nt,v\n5,6\n", "row 4: 't' is not a number.*header comes again"),
        (bz2.compress(CLEAN.encode())[:-9], "cut short"),
        (lzma.compress(CLEAN.encode())[:-9], "cut short"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "cut short"),
        ("```csv\n" + CLEAN + "```\n", "code fence"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    ],
)
def test_a_broken_file_is_refused_with_its_row_and_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "Question,Age,,Race,\n,Young,Old,White,Other\n",
            ["Question", "Age Young", "Age Old", "Race White", "Race Other"],
        ),
        ("Survey\n\nq,a,a,b,b\n,x,y,x,y\n", ["q", "a x", "a y", "b x", "b y"]),
        ("q,t,v,m,n\n,s,m/s,kg,\n", ["q", "t s", "v m/s", "m kg", "n"]),
        ("q,GDP,,Debt,\n,2019,2020,2019,2020\n", ["q", "GDP 2019", "GDP 2020", "Debt 2019", "Debt 2020"]),
    ],
)
def test_two_header_rows_that_cannot_be_data_are_joined(read, text, names):
    values = read(text + "q1,1,2,3,4\nq2,5,6,7,8\n").values
    assert list(values) == names
    assert values[names[1]] == [1, 5]


@pytest.mark.parametrize("words", [("unknown", "unknown"), ("years", "cm"), ("years", "")])
def test_a_row_of_words_below_the_header_must_be_called_data_or_names(read, words):
    text = f"site,age,height\n{'n/w' if words[1] else ''},{','.join(words)}\nsouth,30,170\neast,31,171\n"
    with pytest.raises(InputError, match="row 2.*--header.*missing=.*--header-rows 2"):
        read(text)
    assert read(text, header=True, missing=words).values["age"] == [None, 30, 31]
    assert read(text, header_rows=2).values[f"age {words[0]}"] == [30, 31]


def test_a_first_row_of_named_missing_cells_is_no_second_header(read):
    assert read("a,b\nND,ND\n1,2\n3,4\n", missing="ND").values == {"a": [None, 1, 3], "b": [None, 2, 4]}


@pytest.mark.parametrize("delimiter", " ,\t")
@pytest.mark.parametrize("above", ["", "made by hand\n", "run 7, with three more words\n\n"])
@pytest.mark.parametrize("options", [{}, {"fmt": "%6.1f"}, {"footer": "end"}, {"comments": ""}])
def test_what_numpy_saves_keeps_its_names(read, delimiter, above, options):
    above = "" if "comments" in options else above
    header = f"{above}x{delimiter}y"
    np.savetxt(
        out := io.BytesIO(), [[1, -2.5], [3, 4], [5, 6]], delimiter=delimiter, header=header, **options
    )
    table = read(out.getvalue())
    assert table.values == {"x": [1, 3, 5], "y": [-2.5, 4, 6]}
    assert table.skipped == ("footer" in options)


def test_words_between_spaces_are_read_as_r_writes_them(tmp_path, read, drain):
    assert read('"a" "b"\n"1" "say \\"hi\\" now" "x"\n"2" "y" NA\n').values == {
        "a": ['say "hi" now', "y"],
        "b": ["x", "NA"],
    }
    (path := tmp_path / "t.txt").write_text("name group x\nAda a 1.5\nAlan b 2\n")
    assert drain([path]).values == {"name": ["Ada", "Alan"], "group": ["a", "b"], "x": [1.5, 2]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_advice_never_names_the_encoding_that_failed(read, encoding):
    with pytest.raises(InputError, match="--encoding") as caught:
        read(b"word,n\ncr\x8fme,1\ntea,2\n", encoding=encoding)
    assert f'"{encoding}"' not in str(caught.value)


def test_a_zip_of_several_tables_is_refused(read):
    with pytest.raises(FormatError, match="'a.csv', 'b.csv'.*Unpack"):
        read(zipped({"a.csv": CLEAN, "b.csv": CLEAN}))


def test_quotes_keep_spaces_line_ends_and_inches(read):
    table = read('n,text\n1," a "\n2,"b\r\n\r\nc"\n3,5" nail\n4, d \n5,"say ""e"""\n')
    assert table.values["text"] == [" a ", "b\r\n\r\nc", '5" nail', "d", 'say "e"']


def test_an_empty_quoted_cell_in_a_single_column_is_a_row(read):
    assert read('x\n1\n""\n\n3\n  ').values == {"x": [1, None, 3]}


@pytest.mark.parametrize("delimiter", ",\t")
def test_any_quoted_text_comes_back_as_it_was_written(read, delimiter):
    cells = st.text('a é,;\t"\r\n\0', max_size=6)

    @given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5))
    def check(rows):
        text = io.StringIO()
        numbered = [(a, n, b) for n, (a, b) in enumerate(rows)]
        csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(["anb", *numbered])
        values = read(text.getvalue(), dtypes={"a": str, "b": str}).values
        assert list(zip(*values.values(), strict=True)) == numbered

    check()


def test_files_are_joined_by_column_name(tmp_path, drain):
    paths = [tmp_path / name for name in "abc"]
    for path, text in zip(paths, ["x,y\n1,a\n", "y;x\nb;2.5\n", "x,z\n3,c\n"], strict=True):
        path.write_text(text)
    assert drain(paths[:2]).values == {"x": [1, 2.5], "y": ["a", "b"]}
    with pytest.raises(InputError, match="lacks the column 'z'.*--columns"):
        drain(paths)
    assert drain(paths, columns=["x"]).values == {"x": [1, 2.5, 3]}


def test_a_file_that_changes_between_the_passes_is_refused(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("x,k\n1,a\n")
    source = CsvSource([path], CsvOptions(label="k"))
    source.describe()
    path.write_text("x,k\n1,other\n")
    with pytest.raises(InputError, match="changed while it was read"):
        list(source.batches())


def test_input_past_a_limit_is_refused(read, sizes):
    with pytest.raises(FormatError, match="limit is 20,000"):
        read("1," * 20_001 + "\n")
    sizes.most_row_bytes = 50
    with pytest.raises(FormatError, match="row 3 is over the limit"):
        read('a,b\n1,x\n2,"y\n' + "3,z\n" * 50)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"decimal": ";"},
        {"date_format": "%d%d"},
        {"encoding": "hex"},
        {"pack": {"x": []}},
        {"skip_rows": -1},
        {"header": 0},
        {"encoding": "no"},
        {"label": 3},
    ],
)
def test_a_wrong_option_is_named(read, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(CLEAN, **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="none.csv"):
        ls.convert(tmp_path / "none.csv", tmp_path / "t.zarr")


@pytest.mark.parametrize("dashes", ["-,-", "--,", "—,—", "-----,-------"])
def test_dashes_under_the_names_are_no_row(read, dashes):
    assert read(f"a,b\n{dashes}\n1,2\n3,4\n").values == {"a": [1, 3], "b": [2, 4]}


def test_dashes_are_a_row_where_the_header_is_said_to_be_one_row(read):
    assert read("a,b\n-,-\n1,2\n", header=True).values == {"a": [None, 1], "b": [None, 2]}


def test_the_name_of_an_index_below_two_header_rows_is_no_row(read):
    table = read(",x,x\n,min,max\nplot,,\na,1,2\nb,3,4\n")
    assert table.values == {"plot": ["a", "b"], "x min": [1, 3], "x max": [2, 4]}


def test_one_year_is_a_name_only_above_values_of_another_size(read):
    assert list(read("town,2019\nA,0.5\nB,-1.5\n").values) == ["town", "2019"]
    with pytest.raises(InputError, match="names or data"):
        read("Bob,2000\nAnn,1850.5\nEve,999.5\n")


@pytest.mark.parametrize(
    "rows",
    ["a,1\nb,2\nSource: own survey,", "a,1\nb,2\n\nAll are estimates,", "1,1\n2,2\n3,3\nAll are estimates,"],
)
def test_a_footnote_is_refused_unless_it_is_called_data(read, rows):
    with pytest.raises(InputError, match="footnote.*--dtypes id=str"):
        read(f"id,n\n{rows}\n")
    assert read(f"id,n\n{rows}\n", dtypes={"id": "str"}).values["n"][-1] is None


def test_a_last_text_without_its_label_is_a_row(read):
    assert read("text,n\nvery good,1\nnot good,0\nso so,\n").values["n"] == [1, 0, None]
