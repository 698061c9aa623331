"""Reading tables as people save them, and folders of them."""

import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import jaxcpd as cpd

NAN = np.nan
MATRIX = "sample,a,b,c\ns1,1.5,2,3\ns2,4,,6.25\n"
LONG = """donor,status,time,level
d1,ill,10,1.5
d1,ill,5,2.5
d2,well,10,3.5
d2,well,5,4.5
d3,ill,5,6
"""
SAVED = {
    "clean": lambda text: text,
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t").replace(".", ","),
    "windows": lambda text: "\ufeffsep=,\r\n" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: "Results, 2024\nOperator,Ann\n\n" + text,
    "padded title": lambda text: "Results,,,\nRun,7,,\n,,,\n" + text + ",,,\nSource: lab,,,\n",
    "empty columns": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "NA": lambda text: text.replace(",,", ",NA,").replace(",", ", "),
    "quoted": lambda text: "".join(
        '"' + line.replace(",", '","').replace(".", ",") + '"\n' for line in text.splitlines()
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **options):
        (tmp_path / "x.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return cpd.read(tmp_path / "x.csv", *arguments, **options)

    return read


def check(found, values, **labels):
    """Axes with no labels are given as `None`."""
    assert_array_equal(found.values, np.array(values, float), strict=True)
    axes = [(d, found[d].values.tolist() if d in found.coords else None) for d in found.dims]
    assert axes == list(labels.items())


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_tables_as_people_save_them(read, saved):
    matrix = read(saved(MATRIX))
    check(matrix, [[1.5, 2, 3], [4, NAN, 6.25]], sample=["s1", "s2"], mode1=["a", "b", "c"])
    values = [[2.5, 1.5], [4.5, 3.5], [6, NAN]]
    check(read(saved(LONG)), values, donor=["d1", "d2", "d3"], time=[5, 10])


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        ('"","a","b"\n"x",0.5,NA\n"y",2,0.1\n', ["x", "y"], ["a", "b"]),
        ('"a" "b"\n"1" 0.5 NA\n"2" 2 0.1\n', [1, 2], ["a", "b"]),
        ('"a" "b"\n"x" 0,5 NA\n"y" 2 0,1\n', ["x", "y"], ["a", "b"]),
        ("a\tb\nx y\t0.5\tNA\nz\t2\t0.1\n", ["x y", "z"], ["a", "b"]),
        (",250,255\n300.5,0.5,\n301,2,0.1\n", [300.5, 301], [250, 255]),
        ("Scan 4\nSlit\t5\n\t250\t255\n300\t0.5\t\n301\t2\t0.1\n", [300, 301], [250, 255]),
        ("em\\ex;250,5;255\n300;0,5;\n301;2;0,1\n", [300, 301], [250.5, 255]),
        ("250 255\n300 0.5 nan\n301 2 0.1\n", [300, 301], [250, 255]),
        (",0,1\n0,0.5,\n1,2,0.1\n", [0, 1], [0, 1]),
        ("0.5,\n2,0.1\n", None, None),
        ("# made by savetxt\n  5.0e-01   nan\n  2.0e+00   1.0e-01\n", None, None),
        ("0,5;NA\n2;0,1\n", None, None),
        ("a,b\n0.5,\n2,0.1\n", None, ["a", "b"]),
        ("s1,0.5,\ns2,2,0.1\n", ["s1", "s2"], None),
    ],
)
def test_layouts_of_a_matrix(read, text, rows, columns):
    check(read(text), [[0.5, NAN], [2, 0.1]], mode0=rows, mode1=columns)


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "8"],
        ["1e3", "2e3", "5"],
        ["NA", "1", "2"],
        ["1.1", "1.10", "2"],
        ["9" * 20, "1", "2"],
    ],
)
def test_identifiers_are_kept_as_written(read, ids):
    text = "id,a,b\n" + "".join(f"{i},1,2\n" for i in ids)
    assert read(text, modes=["id", "assay"])["id"].values.tolist() == ids
    rows = "".join(f"{i},{t},{t}.5\n" for i in ids for t in (1, 2))
    check(read("id,t,y\n" + rows, "y", ["id", "t"]), [[1.5, 2.5]] * 3, id=ids, t=[1, 2])


def test_labels_that_look_the_same_are_the_same(read):
    text = "s,t,y\n\xe9 a,1,0.5\ne\u0301\xa0a,2,1.5\nb,1,2.5\nb,2,3.5\n"
    check(read(text), [[0.5, 1.5], [2.5, 3.5]], s=["\xe9 a", "b"], t=[1, 2])


def test_a_matrix_keeps_its_text_columns_as_coordinates(read):
    found = read("a,b,group,subject\n1.5,2,ill,12\n3,4,ill,11\n", modes=["subject", "assay"])
    check(found, [[1.5, 2], [3, 4]], subject=[12, 11], assay=["a", "b"])
    assert found["group"].values.tolist() == ["ill", "ill"]


def test_long_tables_by_name_and_by_inference(read):
    found = read(LONG, modes=["Time", "donor"])
    check(found, [[2.5, 4.5, 6], [1.5, 3.5, NAN]], Time=[5, 10], donor=["d1", "d2", "d3"])
    counts = '"","i","j","n"\n"1",1,1,0\n"2",1,2,3\n"3",2,1,3\n"4",2,2,1\n'
    check(read(counts), [[0, 3], [3, 1]], i=[1, 2], j=[1, 2])
    two = "s,t,u,v\na,x,1.5,5\na,y,2,6\nb,x,3,7.5\nb,y,4,8\n"
    check(read(two, "v"), [[5, 6], [7.5, 8]], s=["a", "b"], t=["x", "y"])
    with pytest.raises(ValueError, match=r"which column holds the values.*'s', 't', 'u', 'v'"):
        read(two)
    with pytest.raises(ValueError, match="no column 'tim'"):
        read(LONG, modes=["donor", "tim"])
    with pytest.raises(
        ValueError, match="Line 4 repeats line 2: both have status='ill', time='10'"
    ):
        read(LONG.replace("well", "ill"), "level", ["status", "time"])


@pytest.mark.parametrize(
    ("text", "option", "values"),
    [
        ("id;a;b\nx;1,234;2\n", {"decimal": ","}, [[1.234, 2]]),
        ("id;a;b\nx;1.234;2\n", {"decimal": ","}, [[1234, 2]]),
        ('id,a,b\nx,"1,234",0.5\n', {"decimal": "."}, [[1234, 0.5]]),
        (
            "250,260,270\n0.1,0.3,0.2\n0.5,0.4,0.6\n",
            {"header": True},
            [[0.1, 0.3, 0.2], [0.5, 0.4, 0.6]],
        ),
        ("0,250,260\n300,0.3,0.2\n310,0.4,0.6\n", {"header": True}, [[0.3, 0.2], [0.4, 0.6]]),
        ("ann,0.3,0.2\nbob,0.4,0.6\n", {"header": False}, [[0.3, 0.2], [0.4, 0.6]]),
        ("7,0.5\n3,0.1\n5,0.2\n", {"row_labels": True}, [[0.5], [0.1], [0.2]]),
        ("10,20,30,40\n35,8,61,7\n", {"header": True}, [[35, 8, 61, 7]]),
        ("a,b,c\n3,4,2\n3,5,0\n7,5,4\n", {"row_labels": False}, [[3, 4, 2], [3, 5, 0], [7, 5, 4]]),
        ("age,mass\n31,60.5\n45,70\n", {"row_labels": False}, [[31, 60.5], [45, 70]]),
        ("mouse,mass\n31,60.5\n45,70\n", {"row_labels": True}, [[60.5], [70]]),
        ("id,a\nx,11\ny,25\nz,7\nw,43\n", {"row_labels": True}, [[11], [25], [7], [43]]),
        ("id,age,a,b\nx,9,1.5,2\ny,4,3,4\n", {"row_labels": True}, [[9, 1.5, 2], [4, 3, 4]]),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, text, option, values):
    ((name, value),) = option.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        read(text)
    assert_array_equal(read(text, **option), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATRIX.replace("6.25", "<0.1"), "Line 3 has '<0.1' in column 'c'"),
        (MATRIX.replace("\ns1", "\n,mg,mg,mg\ns1"), "Line 2 has 'mg' in column 'a'"),
        ("id,a,b,c\nx,1,5%,2\ny,2,6%,3\n", "Line 2 has '5%'"),
        ("0.1,oops,0.3\n0.4,0.5,0.6\n0.7,0.8,0.9\n", "Line 1 has 'oops'"),
        ("id,a,b,c\nx,1,n.d.,2\ny,2,0.5,3\n", "Line 2 has 'n.d.'"),
        (",NA,255\n300,0.5,1\n301,2,0.1\n", "header=True"),
        (LONG.replace("level\n", "level\n,,h,mg\n"), "Line 2 has no label"),
        (LONG + "Total,,,18\n", "Line 7 has no label"),
        (MATRIX[:-7], "Line 3 has 2 fields, and line 1 has 4"),
        (MATRIX.replace("1.5", "1,5"), "Line 2 has 5 fields"),
        (MATRIX.replace("s2", '"s2'), "Line 3 .* quotation marks"),
        (MATRIX.replace("s2", "s1"), "Line 3 repeats line 2"),
        (MATRIX.replace(",b,", ",a,"), "Several columns are called 'a'"),
        (LONG + "d1,ill,5,9\n", "Line 7 repeats line 3"),
        (LONG.replace("d3", ""), "Line 6 has no label in column 'donor'"),
        (LONG.partition("\n")[2], "no header"),
        ("1,1,0.5\n1,2,0.1\n2,1,0.7\n2,2,0.2\n", "no header"),
        ("sample,a,b\n", "no table"),
        ("\n\n", "no table"),
        ("", "empty"),
        (MATRIX.replace("s1", "é").encode("cp1252"), "not UTF-8.*CSV UTF-8"),
        (MATRIX.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(ValueError, match=rf"x\.csv: .*({message})"):
        read(text)


@pytest.mark.parametrize("label", ["k{}", "{}"])
def test_a_small_long_table_of_a_huge_tensor(read, label):
    rows = (",".join([label.format(k)] * 4) + ",0.5\n" for k in range(3000))
    text = "a,b,c,d,value\n" + "".join(rows)
    with pytest.raises(ValueError, match=r"3000 x 3000 x 3000 x 3000 .* GiB"):
        read(text, modes=list("abcd"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_sheets(tmp_path):
    matrix = [
        ["Title"],
        [],
        [None, "id", 250, 255.5],
        [None, "007", 1.234, None],
        [None, "8", "2", 4],
    ]
    days = [datetime.date(2024, 1, day) for day in (1, 2)]
    midnights = [datetime.datetime.combine(day, datetime.time()) for day in days]
    long = [["s", "day", "u", "v"], *([s, day, 0.5, day.day] for s in "ab" for day in days)]
    path = workbook(tmp_path / "x.xlsx", notes=[["Version", 2]], eem=matrix)
    check(cpd.read(path), [[1.234, NAN], [2, 4]], id=["007", "8"], mode1=[250, 255.5])
    assert cpd.read(path, decimal=",")[0, 0] == 1.234
    path = workbook(path, eem=matrix, long=long)
    check(cpd.read(path, "long/v"), [[1, 2], [1, 2]], s=["a", "b"], day=midnights)
    with pytest.raises(ValueError, match=r"several sheets.*'eem', 'long'"):
        cpd.read(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"x\.xlsx: .*cut short"):
        cpd.read(path, "eem")


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ("XFD100000", 1, "reach XFD100000"),
        ("B2", "=1+1", "B2 has a formula but no stored result"),
        ("C3", "#DIV/0!", "Row 3 has '#DIV/0!'"),
    ],
)
def test_bad_cells(tmp_path, cell, value, message):
    path = workbook(tmp_path / "x.xlsx", data=[["id", "a", "b"], ["x", 1, 2], ["y", 3, 4]])
    book = openpyxl.load_workbook(path)
    book["data"][cell] = value
    book.save(path)
    with pytest.raises(ValueError, match=message):
        cpd.read(path)


def test_a_folder_is_stacked_by_label(tmp_path):
    files = {
        "s10.csv": ",250,260\n300,5,6\n310,7,8\n",
        "s2.CSV": ";260;250\n310;4,5;3\n290;2;1\n",
        **dict.fromkeys([".s2.csv", "~$s2.csv", "README.txt", "Thumbs.db"], "?"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    values = [[[1, 2], [NAN, NAN], [3, 4.5]], [[NAN, NAN], [5, 6], [7, 8]]]
    found = cpd.read(tmp_path, modes=["mix", "em", "ex"])
    check(found, values, mix=["s2", "s10"], em=[290, 300, 310], ex=[250, 260])
    for text, message in [
        (",250,260\n1,5,6\n2,7,8\n", r"rows of s3.csv \(1, 2\) share no label"),
        ("0.5,0.1\n0.2,0.3\n", "Only one of s2.CSV and s3.csv labels its rows"),
        (",250,260\n300,5,6\n310,7", "In s3.csv: Line 3"),
    ]:
        (tmp_path / "s3.csv").write_text(text)
        with pytest.raises(ValueError, match=message):
            cpd.read(tmp_path)


def test_a_folder_of_bare_matrices(tmp_path):
    with pytest.raises(ValueError, match="holds no file"):
        cpd.read(tmp_path)
    for k in (10, 9):
        np.save(tmp_path / f"{k}.npy", np.full((1, 2), k))
    check(cpd.read(tmp_path), [[[9, 9]], [[10, 10]]], sample=[9, 10], mode1=None, mode2=None)
    np.save(tmp_path / "11.npy", np.ones((1, 3)))
    with pytest.raises(ValueError, match=r"11\.npy has 3 columns, and 9\.npy has 2"):
        cpd.read(tmp_path)
    (tmp_path / "key.csv").write_text(MATRIX)
    with pytest.raises(ValueError, match="mixes kinds of file"):
        cpd.read(tmp_path)


@pytest.mark.parametrize(
    ("text", "modes"),
    [
        ('"","subject","a","b"\n"1",903,1.5,2\n"2",17,4,6.25\n', ("subject", "assay")),
        (",code,a,b\n0,903,1.5,2\n1,17,4,6.25\n", ("code", "assay")),
        (",who,a,b\n0,s903,1.5,2\n1,s17,4,6.25\n", None),
        ("group,subject,a,b\nx,903,1.5,2\nx,17,4,6.25\n", ("subject", "assay")),
    ],
)
def test_identifiers_label_the_rows_and_are_never_values(read, text, modes):
    matrix = read(text, modes=modes)
    assert_array_equal(matrix, [[1.5, 2], [4, 6.25]])
    assert [str(label).lstrip("s") for label in matrix[matrix.dims[0]].values] == ["903", "17"]


def test_a_pivoted_table_of_pandas_names_both_modes(read):
    matrix = read("ex,250,260\nem,,\n300,1.1,2.1\n310,1.2,2.2\n")
    assert matrix.shape == (2, 2) and matrix.sel(em=310, ex=250) == 1.2
    assert read("sample,a,b\ns1,,\ns2,1.5,2\n").shape == (2, 2)
    assert read("kind,a,b\nwho,,\ns1,1.5,2\ns2,1,3\n").dims == ("who", "kind")
    assert read("kind,a,b\nwho,,\nann,1.5,2\nbob,1,3\n", modes=["kind", "who"])[1, 1] == 3


def test_an_identifier_is_a_mode_rather_than_a_column_that_describes_it(read):
    text = "age,donor,cyt,conc\n30,a,x,0.1\n30,a,y,0.2\n40,b,x,0.3\n40,b,y,0.4\n"
    assert read(text).dims == ("donor", "cyt")


RATES = "temp,pH,rate\n20,6.5,0.11\n20,7,0.52\n20,7.5,0.33\n30,6.5,0.24\n30,7,0.95\n30,7.5,0.66\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p,q\n1.5,2.5\n,\n2.5,3.1\n0.5,0.2\n", "Line 3 is empty"),
        (LONG + "d3,ill,10,7\nTotal,ill,45,25\n", "Line 8 is called 'Total'"),
        ("s,t,n\na,1,5\na,2,7\nb,1,1\nb,2,3\nInsgesamt,3,16\n", "Line 6 is called 'Insgesamt'"),
        (RATES + "30,7.5,0.67\n", "Line 8 repeats line 7"),
        (MATRIX + "Mean,2.75,2,4.6\nSD,1,0,2\n", "Line 4 is called 'Mean'"),
        ("sample,a,b,Total\ns1,1.25,2,3.25\ns2,4.5,2.1,6.6\n", "Column 'Total' seems"),
        ("0,1,2\n5,3,9\n1,1,7\n", "labels or the first values"),
        ("kind,a,b\nwho,,\nann,1.5,2\nbob,1,3\n", "Line 2 has only 'who'"),
        ('donor,cyt,level\na,x,"1,234"\na,y,2.5\nb,x,3.5\nb,y,"2,000"\n', "decimal="),
        ("donor,cyt,level\na,x,1.5\n,y,2.5\nb,x,3.5\n,y,4.5\n", "Line 3 has no label"),
    ],
)
def test_a_table_that_might_be_misread_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_a_sample_in_another_format_is_not_skipped(tmp_path):
    for name in ("s1.csv", "s1.spc", "s2.csv", "s3.xls"):
        (tmp_path / name).write_text(MATRIX)
    with pytest.raises(ValueError, match=r"s3\.xls is named like a sample"):
        cpd.read(tmp_path)


def test_a_first_sample_without_values_is_no_title_and_a_comment_may_name_the_columns(read):
    found = read("s1,,\ns2,1.5,2.5\ns3,2.1,3\n")
    check(found, [[NAN, NAN], [1.5, 2.5], [2.1, 3]], mode0=["s1", "s2", "s3"], mode1=None)
    check(read("# a,b\n1.5,2.5\n0.5,3\n"), [[1.5, 2.5], [0.5, 3]], mode0=None, mode1=["a", "b"])
