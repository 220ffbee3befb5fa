"""Files as people save them give the clean file's values, or a message that names the cause."""

import gzip
from datetime import datetime

import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.warehouse.helpers import load, values
from warehouse.errors import SourceError
from warehouse.sources.readers.text import delimited

CLEAN = "größe cm,re.74,sex\n170,1234.5,F\n181,,F\n165,-0.25,F\n"
VALUES = {"größe cm": [170, 181, 165], "re.74": [1234.5, None, -0.25], "sex": ["F"] * 3}
GERMAN = CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25")

SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "NA": CLEAN.replace(",,", ",NA,"),
    "a dot for missing": CLEAN.replace(",,", ",.,"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey of 2024,,\nExported on,Monday,\n,,\n" + CLEAN,
    "comment": "# made by a script, with care, at night\n" + CLEAN,
    "rule": CLEAN.replace("sex\n", "sex\n---,---,---\n"),
    "footnote": CLEAN + "\nSource: the registry\n",
    "padded footnote": CLEAN + "3 rows exported,,\n",
    "total": CLEAN + "Total,1234.25,\n",
    "summary rows": CLEAN + "Mean,617.1,\nStd. dev.,873.1,\nN,2,\nSource: the registry\n",
    "header again": CLEAN.replace("165", "größe cm,re.74,sex\n165"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("F\n", "F,\n"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308"),
    "real minus sign": CLEAN.replace("-", "−"),
}

REFUSED = {
    "stray word": (CLEAN.replace("181", "tall"), "row 3, column 'größe cm': 'tall'"),
    "after a title": ("Title\n\n" + CLEAN.replace("181", "?"), "row 5, column 'größe cm'"),
    "a common word": ("x,y\n1,0\n2,1\n3,lost\n4,lost\n5,lost\n", "row 4, column 'y': 'lost'"),
    "percent": ("x,y\n1,5%\n2,7%\n", "'5%' is not a plain number"),
    "ambiguous point": ("x;y\n1;1.234\n2;2.500\n", "Set `decimal`"),
    "ambiguous comma": ('x,y\n1,"1,234"\n2,7\n', "Set `decimal`"),
    "mixed marks": ("x;y\n1;1,5\n2;2,5\n3;3.5\n", "row 4, column 'y': '3.5'"),
    "unquoted decimal commas": ("x,y\n1,2,5\n2,3,5\n", "row 2: expected 2 cells, but found 3"),
    "short row": (CLEAN.replace("181,,", "181,"), "row 3: expected 3 cells"),
    "cut short": (CLEAN.removesuffix("5,F\n"), "row 4: expected 3 cells"),
    "open quote": ('x,g\n1,"a\n2,b\n3,c\n', "row 2: a quote is left open"),
    "no header": ("1,2\n3,4\n", "found numbers"),
    "repeated name": ("x,x\n1,2\n", "2 columns are called 'x'"),
    "local dates": ("x,day\n1,01/02/2024\n2,03/02/2024\n", "'01/02/2024' is in a column of dates"),
    "North America": ("x,region\n1,EU\n2,NA\n", "'NA' may be a code"),
    "stray among booleans": ("x,b\n1,TRUE\n2,false\n3,maybe\n", "'maybe' is neither"),
    "empty": ("", "is empty"),
    "header only": ("x,y\n", "no rows"),
}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("text", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_gives_the_clean_files_values(write, text):
    assert values(load(write(text)).frame()) == VALUES


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_is_refused_with_the_cause(write, text, message):
    with pytest.raises(SourceError, match=message) as caught:
        load(write(text)).frame()
    assert "a.csv" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x;y\n1;1.234\n", {"decimal": "."}, [1.234]),
        ("x;y\n1;1.234\n", {"decimal": ","}, [1234]),
        ("x,y\n1,5\n2,-99\n3,refused\n", {"missing": ["-99", "refused"]}, [5, None, None]),
        ("x,y\n1,5.5\n2,-99.0\n", {"missing": ["-99"]}, [5.5, None]),
        ("# of pupils,y\n1,2\n", {}, [2]),
        ("x,y\n1,EU\n2,NA\n", {"text": ["y"]}, ["EU", "NA"]),
        ("x,y\n1,EU\n2,NA\n", {"missing": ["NA"]}, ["EU", None]),
        ("x,y\n1,None\n2,Some\n3,NA\n", {}, ["None", "Some", None]),
        ("x,y\n1,02134\n2,10001\n", {}, ["02134", "10001"]),
        ("x,y\n1,2024-01-31\n", {}, [datetime(2024, 1, 31)]),
        ("a,b\nx,y\n1,2\n", {"header_row": 2}, [2]),
        ("y\n1,5\n2,5\n", {"delimiter": ";"}, [1.5, 2.5]),
        ("y\n1.5\n2\n", {}, [1.5, 2]),
        (",y\nr1,1\nr2,2\n", {}, [1, 2]),
        ("g,y\ntotal,1\npartial,2\ntotal,3\n", {}, [1, 2, 3]),
        ("state,y\nSC,1\nSD,2\nTotal,3\n", {}, [1, 2]),
        ("x,y\n1,5%\n", {"text": ["y"], "derive": {"y": "rtrim(y, '%')::double"}}, [5]),
    ],
)
def test_values_and_the_options_that_settle_them(write, text, options, expected):
    assert values(load(write(text), **options).frame())["y"] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "latin-1"])
def test_the_encodings_that_excel_saves_are_read(write, encoding):
    path = write(GERMAN, encoding=encoding)
    for named in (None, encoding):
        assert values(load(path, encoding=named).frame()) == VALUES


def test_a_long_file_is_read_alike_whichever_columns_are_used(write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    rows = [f"{i},{i / 2},é{i}" for i in range(900)]
    rows[200], rows[400], rows[600] = ",,only a note", ",,", "id,y,note"
    text = "\n".join(["id,y,note", *rows, "Total,1,"])
    expected = [None if i == 200 else i / 2 for i in range(900) if i not in (400, 600)]
    for columns in (["y"], ["y", "note"]):
        assert values(load(write(text), columns).frame())["y"] == expected
    with pytest.raises(SourceError, match="row 302: a quote is left open"):
        load(write(text.replace("é300", '"é').replace("é302", 'é"')), ["y"])
    with pytest.raises(SourceError, match="line 702: the text is not UTF-8"):
        load(
            write(text.replace("é", "e").replace("e700", "é"), encoding="cp1252"),
            ["y"],
            encoding="UTF-8",
        )


@pytest.mark.parametrize("encoding", ["windows", "hex"])
def test_an_unknown_encoding_is_named(write, encoding):
    with pytest.raises(SourceError, match=f"'{encoding}' is not known"):
        load(write(CLEAN), encoding=encoding)


def test_utf_16_without_its_mark_is_not_taken_for_utf_8(write):
    with pytest.raises(SourceError, match="`encoding`"):
        load(write("x,y\n1,2\n", encoding="utf-16-le"))


@pytest.mark.parametrize(("delimiter", "late"), [(",", "1.6"), (";", "1,6")])
def test_a_late_decimal_is_not_rounded(write, delimiter, late):
    text = f"x{delimiter}y\n" + f"1{delimiter}2\n" * 60_000 + f"1{delimiter}{late}\n"
    assert load(write(text), ["y"]).frame().y.iloc[-1] == 1.6


def test_a_bad_column_fails_only_what_uses_it(write):
    path = write("x,y\n1,1\n2,2\n3,oops\n")
    study = load(path, derive={"double": "2 * y", "next": "x + 1"})
    assert values(study.frame(["next"])) == {"next": [2, 3, 4]}
    with pytest.raises(SourceError, match="'oops'"):
        study.require(["double"])
    with pytest.raises(SourceError, match="'oops'"):
        load(path, ["x"], where="y > 1")
    assert list(load(path, ["x"], split_by="y").parts) == ["1", "2", "oops"]


def test_several_files_are_stacked_by_name(write, tmp_path):
    write("x,y\n1,2\n", "1.csv")
    (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"y;x\n2,5;a\n"))
    study = load(tmp_path)
    assert values(study.frame(["y"])) == {"y": [2, 2.5]}
    with pytest.raises(SourceError, match="'x' differs between files"):
        study.frame()


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (";", ".")]),
    st.text("a,;\"'\té", max_size=6),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, numbers, marks, word):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    frame = pd.DataFrame({"x": [0.5, *numbers], "g": f"<{word}>"})
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    composed = frame.assign(g=frame.g.str.normalize("NFC"))  # two spellings of é are one level
    assert values(load(path, ["x", "g"]).frame()) == values(composed)


def test_a_spreadsheet_with_a_title_notes_and_a_total(tmp_path):
    table = [list(VALUES), *zip(*VALUES.values(), strict=True)]
    rows = [["Survey of 2024"], [], *table, [], ["Total", 1234.25]]
    shifted = [[None, *row] for row in rows]
    path = workbook(tmp_path / "a.xlsx", notes=[["Read me"], ["Please"]], data=shifted)
    assert values(load(path).frame()) == VALUES


def test_a_cell_merged_downwards_holds_for_each_row(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["site", "y"], ["a", 1], [None, 2], ["b", 3]])
    book = openpyxl.load_workbook(path)
    book["data"].merge_cells("A2:A3")
    book.save(path)
    assert values(load(path).frame()) == {"site": ["a", "a", "b"], "y": [1, 2, 3]}


def test_a_spreadsheet_names_its_sheets_and_its_stray_cell(tmp_path):
    rows = [["x", "y"], [1, 1.234], [2, "n.d."], [3, 3]]
    path = workbook(tmp_path / "a.xlsx", first=rows, second=rows)
    with pytest.raises(SourceError, match=r"needs `sheet`.*'first', 'second'"):
        load(path)
    with pytest.raises(SourceError, match=r"row 3, column 'y': 'n\.d\.'"):
        load(path, sheet="second").frame()
    assert values(load(path, sheet="first", missing=["n.d."]).frame())["y"] == [1.234, None, 3]


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_stata_and_spss_give_codes_or_labels(tmp_path, ending):
    path = tmp_path / f"a.{ending}"
    frame = pd.DataFrame({"arm": [0, 1, 2, None], "town": ["Genève", "", "Bern", "Bern"]})
    write = getattr(pyreadstat, f"write_{ending}")
    write(frame, str(path), variable_value_labels={"arm": {0: "control", 1: "treated"}})
    towns = ["Genève", None, "Bern", "Bern"]
    assert values(load(path).frame()) == {"arm": [0, 1, 2, None], "town": towns}
    assert values(load(path, ["arm"], labels=True).frame()) == {
        "arm": ["control", "treated", "2", None]
    }


def test_spss_codes_declared_missing_are_missing(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(pd.DataFrame({"y": [1, 99]}), str(path), missing_ranges={"y": [99]})
    assert values(load(path).frame()) == {"y": [1, None]}


@pytest.mark.parametrize("ending", ["xlsx", "dta", "sav", "parquet", "duckdb", "csv.gz", "docx"])
def test_a_file_that_is_not_what_its_name_says(write, ending):
    with pytest.raises(SourceError, match=f"a.{ending}"):
        load(write(CLEAN, f"a.{ending}"), ["sex"])


def test_public_files_read_as_pandas_reads_them(shared):
    paths = [*shared.glob("data/*/*.csv"), *shared.glob("data/*/*.dta")]
    assert len(paths) >= 10
    for path in paths:
        if path.suffix == ".dta":
            expected = pd.read_stata(path)
        else:
            expected = pd.read_csv(path, sep=";" if path.parent.name == "wine" else ",")
        frame = load(path, expected.columns).frame()
        pd.testing.assert_frame_equal(frame, expected, check_dtype=False, check_categorical=False)
