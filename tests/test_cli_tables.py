"""What the commands read from a table: the right values, or a message that leads to them."""

import bz2
import gzip
import lzma
import re
import shlex
import sys
from compression import zstd

import numpy as np
import pandas as pd
import pytest

from pdp_jax.cli import columns, commands
from pdp_jax.cli.main import main, make_parser

ROWS = np.random.default_rng(0).normal(size=(90, 2))
CLEAN = {"x": [1.5, -3], "y": [2, 4.25]}


def test_example_is_readable(tmp_path, capsys):
    assert main(["example", "grid"]) == 0
    table = _load(tmp_path, capsys.readouterr().out)
    assert table.values.shape == (1000, 2) and list(table.skipped) == ["label"]


def _load(tmp_path, text, options="", name="table.csv"):
    path = tmp_path / name
    if text is not None:
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return _read(path, options)


def _read(path, options=""):
    args = make_parser().parse_args(["compare", str(path), *shlex.split(options)])
    return commands.read_table(args)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeffx,y\r\n1.5,2\r\n-3,4.25\r\n", ""),
        ("x;y\n1.5;2\n-3;4.25\n", ""),
        ("x;y;day\n1.5;2;05.01.2024\n-3;4.25;06.01.2024\n", ""),
        ("x\ty\n1.5\t2\n-3\t4.25", ""),
        ("x , y\n1.5 , 2\n\n,\n-3, 4.25\n  \n", ""),
        ("x,y,\n1.5,2,\n-3,4.25,\n", ""),
        ("x,y\n1.5,2,\n-3,4.25,\n", ""),
        ("x,y,\n1.5,2\n-3,4.25\n", ""),
        ('x, y\r1.5, "2"\r\N{MINUS SIGN}3, +425e-2\r', ""),
        ("x\ty\n1.5\t2\n-3\t4.25", r"--sep '\t'"),
        ("x  y\n 1.5 2\n-3   4.25", "--sep ' '"),
        ("x,y,z,z\n1.5,2,0,1\n-3,4.25,1,0", "--columns x,y"),
        ("x;y\n1,5;2\n-3;4,25\n", "--decimal ,"),
        ('x,y\n"1,5",2\n-3,"4,25"\n', "--decimal ,"),
        ("Survey\n\nx,y\n1.5,2\n-3,4.25\n", "--skip-rows 2"),
        (',ID,note,x,y\n0,17,"a, b",1.5,2\n1,4,"a, b",-3,4.25\n', ""),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, options):
    assert _load(tmp_path, text, options).values.to_dict("list") == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,5;2\n-3;4,25\n", "'1,5' on line 2.*--decimal"),
        ("Survey\nx,y\n1.5,2\n-3,4\n", "--skip-rows"),
        ("Survey,\nx,y\n1.5,2\n-3,4\n", "'x' on line 2"),
        ("Survey,,\nkind,x,y\na,1,2\nb,3,4\n", "--skip-rows"),
        ("a,1.5,2\nb,-3,4\na,7,1\n", "looks like data"),
        ("town,y\na,2\nb,5\nSource: a survey,\n", "line 4.*a note"),
        ("x,y\n1.5,2\n-3,?\n7,1\n", r"'\?' on line 3"),
        ("x,y\n1.5,2-\n-3,4-\n", "'2-' on line 2"),
        ("x,y\n1.5,inf\n-3,4\n", "'inf' on line 2"),
        ("x,y\n1.5,12%\n-3,4%\n", "'12%' on line 2"),
        ("x,y\n1.5,2,9\n-3,4,9\n", "cannot read"),
        ("1.5,2\n-3,4\n7,1\n", "looks like data"),
        ("1.5,1.5\n-3,4\n7,1\n", "looks like data"),
        ("x,y\n", "no rows"),
        ("x,y\n1.5,2\n\n7\n3,4\n", "line 4 has 1 cells"),
        ("x,y,z\n1.5,2,\n1,750,3,\n", "line 3 has 4 cells"),
        ('note,y\n"a\nb\nc",2\nd,?\ne,3\n', r"'\?' on line 5"),
        ("x,label,label\n1.5,0,0\n2,1,1\n", "'label' appears twice"),
        ("x,y\n1,5\n2,6\n3,2\N{SUPERSCRIPT TWO}\n", "on line 4.*mend it"),
        ("x,y\n1,5\n2,6\n3,<2\n", "'<2' on line 4, not a finite number; mend it"),
        ("x,y\n1.5,01\n2,001\n3,01\n", "'01' on line 2 and '001' on line 3.*--categorical"),
        ("town,y\na,2\nb,5\nTotal,7\n", "line 4 looks like a total"),
        ("", "cannot read"),
        ("é,y\n1,2\n".encode("cp1252"), "--encoding"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        _load(tmp_path, text)


def test_kinds_gaps_and_ids_are_printed(tmp_path):
    cares = ["None", " é", "e\u0301 ", ""]
    rows = [f"{7 * i},{cares[i % 4]},{i % 2},{i % 5 * 2},word{i},{i or ''}.5" for i in range(24)]
    table = _load(tmp_path, "\n".join(["serial,care,owns,visits,name,x", *rows]))
    assert set(table.values["care"].dropna()) == {"None", "é"}
    assert columns.heading(table.values, table.kinds, table.skipped).splitlines() == [
        "Read 24 rows",
        "Using as real: serial, x",
        "Using as categorical: care, owns",
        "Using as count: visits",
        "Skipped name: text with 24 distinct values",
        "Missing cells: care 6",
        "Check serial: it holds whole numbers that never repeat. If it is an id, give --columns",
    ]


def test_parquet_and_npy(tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    frame = pd.DataFrame(ROWS, columns=["x0", "x1"])
    frame.assign(when=pd.Timestamp(0)).set_axis(np.arange(90) * 3).to_parquet(
        tmp_path / "a.parquet"
    )
    for name in ("a.npy", "a.parquet"):
        assert _load(tmp_path, None, name=name).values.to_dict() == frame.to_dict()
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            _load(tmp_path, (tmp_path / name).read_bytes()[:200], name=name)
    np.save(tmp_path / "b.npy", np.array([{}]))
    with pytest.raises(ValueError, match="cannot read"):
        _load(tmp_path, None, name="b.npy")


WEIGHTS = "".join(f"{i % 3}.5,{i} kg\n" for i in range(0, 60, 2))


@pytest.mark.parametrize(
    ("text", "options", "place", "y"),
    [
        ("x;y\n157,6;851\n178,0;1.750\n", "--decimal ,", "'1.750' on line 3", [851, 1750]),
        ("x;y\n157,6;851\n178,0;1.750\n", "", "'157,6' on line 2", [851, 1750]),
        ("x;y\n1570;12.500\n1781;1.750\n", "", "'12.500' on line 2", [12500, 1750]),
        ("x\ty\n157\t851\n178\t1.750\n", "", "'1.750' on line 3", [851, 1750]),
        ('x,y\n157.6,851\n178.0,"1,750"\n', "", "'1,750' on line 3", [851, 1750]),
        ('x,y\n1.5,"12,34,567.5"\n2,7\n', "", "on line 2", [1234567.5, 7]),
        ("x;y\n1,5;1\u202f234,5\n2;7\n", "--decimal ,", "on line 2", [1234.5, 7]),
        ("x;y\n1.5;1'234.5\n2;7\n", "", "on line 2", [1234.5, 7]),
        ("x,y\n1.5,$851\n2,-$17.5\n", "", "'$'", [851, -17.5]),
        ('x,y\n1.5,"$1,851"\n2,$17\n', "", "'$'", [1851, 17]),
        ("x;y\n1,5;8,5 €\n2;17 €\n", "--decimal ,", "'€'", [8.5, 17]),
        ("x,y\n1.5,12%\n2,4%\n", "", "'%'", [12, 4]),
        (f"x,y\n{WEIGHTS}", "", "'kg'", range(0, 60, 2)),
        ("x,y\n1,5\n2,.\n3,.\n4,.\n9,7\n", "", "'.' on line 3", [5, *[np.nan] * 3, 7]),
        ("x,y\n1,5\n2,--\n4,7\n", "", "'--' on line 3", [5, np.nan, 7]),
        ('id,y\n"a,5\nb,6.5\nc" d,7\ne,9\n', "", "lines 2 to 4", [5, 6.5, 7, 9]),
        ('y,id\n5,a\n6.5,"b\n7,c\n9,d\n', "", "lines 3 to 5", [5, 6.5, 7, 9]),
        ('id,y\na,5\n",6.5\n",7\ne,9\n', "", "lines 3 to 4", [5, 6.5, 7, 9]),
    ],
)
def test_the_first_advice_gives_the_right_values(tmp_path, text, options, place, y):
    with pytest.raises(ValueError, match=re.escape(place)):
        _load(tmp_path, text, options)
    for _ in range(3):
        try:
            table = _load(tmp_path, text, options)
            break
        except ValueError as error:
            advice = re.search(r"give((?: --\w+[ =](?:'[^ ]+'|' '|[.,%]|-+|\w+))+)", str(error))
            options += advice[1]
    np.testing.assert_array_equal(table.values["y"], y)


@pytest.mark.parametrize("seed", range(12))
def test_numbers_survive_any_notation(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=30) * 10.0 ** rng.integers(-1, 9, 30)).round(seed % 4)
    decimal, thousands = [(".", ","), (",", "."), (",", " "), (".", "'")][seed // 3]
    marks = str.maketrans({".": decimal, ",": thousands})
    text = "x;y\n" + "".join(f"0;{value:,.{seed % 4}f}\n".translate(marks) for value in values)
    table = _load(tmp_path, text, shlex.join(["--decimal", decimal, "--thousands", thousands]))
    np.testing.assert_array_equal(table.values["y"], values)


def test_three_decimals_are_no_thousands_where_the_file_shows_it(tmp_path):
    for text, options in [
        ("x,y\n1.125,1.750\n2.500,12.250\n", ""),
        ("x;y\n0.125;1.750\n2.500;12.250\n", ""),
        ("x;y\n1;1.750\n2;12.250\n", "--decimal ."),
    ]:
        assert _load(tmp_path, text, options).values["y"].tolist() == [1.75, 12.25]


def test_a_mark_is_a_gap_only_among_numbers_unless_it_is_named(tmp_path):
    text = "x,region,owns\n1.5,NA,TRUE\nNA,EU,NA\n-999.0,?,FALSE\n2,NA,TRUE\n"
    values = _load(tmp_path, text, "--missing -999 --missing ?").values
    assert values.isna().sum().to_dict() == {"x": 2, "region": 1, "owns": 1}
    assert values["region"].dropna().tolist() == ["NA", "EU", "NA"]
    assert values["owns"].dropna().tolist() == [True, False, True]


def test_categories_keep_their_text(tmp_path):
    codes, accounts = ["1.1", "1.10", "01", "001"], [str(9007199254740993000 + i) for i in range(4)]
    frame = pd.DataFrame({"code": codes, "account": accounts, "town": ["Ely", "ely", "Rye", "Rye"]})
    table = _load(tmp_path, frame.to_csv(index=False), "--categorical code,account")
    assert table.values.to_dict("list") == frame.to_dict("list")
    assert "'Ely' and 'ely' are separate" in columns.heading(table.values, table.kinds, {})


def test_a_name_alone_drops_no_measurement(tmp_path):
    rng = np.random.default_rng(0)
    amounts, classes = rng.integers(1000, size=40), rng.integers(3, size=40)
    kept = {
        "price_index": amounts,
        "sales target": amounts,
        "index": amounts / 7,
        "id": amounts / 3,
    }
    frame = pd.DataFrame(kept | {"user_id": amounts, "label": classes, "true class": "a"})
    assert list(_load(tmp_path, frame.to_csv(index=False)).values) == list(kept)


def test_commas_in_a_header_of_tabs(tmp_path):
    table = _load(tmp_path, "length, cm\tspend, EUR\n1.5\t2\n-3\t4\n", name="table.tsv")
    assert table.values.to_dict("list") == {"length, cm": [1.5, -3], "spend, EUR": [2, 4]}


def test_cells_of_several_lines(tmp_path):
    text = 'y,id\n1.5,"Main St\nEly, UK"\n\n3,b\n'
    with pytest.raises(ValueError, match=r"lines 2 to 3.*--quotes multiline"):
        _load(tmp_path, text)
    table = _load(tmp_path, text, "--quotes multiline")
    assert table.values["y"].to_dict() == {2: 1.5, 5: 3} and table.keys.tolist() == [2, 4]
    assert len(_load(tmp_path, text + '4,"High St\nRye"\n').values) == 3


@pytest.mark.parametrize(
    ("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_compressed_text(tmp_path, suffix, library):
    packed, name = library.compress(b"x;y\n1.5;2\n-3;4.25\n"), f"table.csv.{suffix}"
    assert _load(tmp_path, packed, name=name).values.to_dict("list") == CLEAN
    for damaged in (packed[:-9], b"x,y\n1,2\n"):
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            _load(tmp_path, damaged, name=name)


def test_standard_input(tmp_path, monkeypatch):
    (path := tmp_path / "piped").write_text("x;y\n1.5;2\n-3;4.25\n", "utf-16")
    with path.open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        assert _read("-", "--encoding utf-16").values.to_dict("list") == CLEAN


def test_spreadsheets(tmp_path):
    frame = pd.DataFrame(CLEAN).assign(code=["01", "001"], day=pd.Timestamp(2024, 1, 5))
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        frame.to_excel(book, sheet_name="sales", index=False, startrow=1)
        pd.DataFrame({"x": [1, "#DIV/0!", 3]}).to_excel(book, sheet_name="other", index=False)
    for marks in ("", "--decimal ,"):
        table = _read(path, f"--sheet sales --skip-rows 1 --categorical code {marks}")
        assert table.values.to_dict("list") == CLEAN | {"code": ["01", "001"]}
        assert table.skipped == {"day": "dates"} and table.keys.tolist() == [3, 4]
    for options, message in [("", "'other'.*--sheet"), ("--sheet other", "'#DIV/0!' on line 3")]:
        with pytest.raises(ValueError, match=message):
            _read(path, options)
    with pytest.raises(ValueError, match=r"cannot read .*book\.xlsx"):
        _load(tmp_path, "x,y\n1,2\n", name="book.xlsx")


def test_arrow_types_and_long_codes_with_gaps(tmp_path):
    codes = [2**60, 2**60 + 1, None]
    frame = pd.DataFrame(
        {
            "x": pd.array([1.5, None, 3], "double[pyarrow]"),
            "y": pd.array([10, 20, 40], "int64[pyarrow]"),
            "owns": pd.array([True, None, False], "bool[pyarrow]"),
            "code": pd.array(codes, "int64[pyarrow]"),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    table = _read(tmp_path / "a.parquet", "--categorical code")
    assert list(table.kinds.values()) == ["real", "real", "categorical", "categorical"]
    np.testing.assert_array_equal(table.values[["x", "y"]], [[1.5, 10], [np.nan, 20], [3, 40]])
    assert table.values["code"].dropna().tolist() == codes[:2]
