"""CSV as spreadsheets and scripts write it."""

import numpy as np
import pytest

from support.command import refusal
from support.echo import assert_fed, echo_model

WANT = np.array([[1.5, -2, 1234.25], [0.125, 7, 8]], np.float32)

TABLES = {
    "plain": "1.5,-2,1234.25\n0.125,7,8\n",
    "no last line end": "1.5,-2,1234.25\n0.125,7,8",
    "windows": "\ufeffa;b;c\r\n1,5;-2;1234,25\r\n0,125;7;8\r\n;;\r\n\r\n",
    "old mac": "1.5,-2,1234.25\r0.125,7,8\r",
    "tabs": "a\tb\tc\n1,5\t-2\t1234,25\n0,125\t7\t8\n",
    "savetxt": "# a b c\n1.500e+00 -2.000e+00 1.23425e+03\n1.250e-01 7.000e+00 8.000e+00\n",
    "aligned": "  1.5    -2  1234.25\n  0.125   7     8\n",
    "quoted and spaced": '"a, b","c\nd", e\n"1,5", "-2" ,"1234,25"\n"0,125", 7, 8\n',
    "title": "Run 7, 2024\n\nsep=,\na,b,c\n1.5,-2,1234.25\n\n0.125,7,8\n",
    "empty margins": ",,,,\n,a,b,c,\n,1.5,-2,1234.25,\n,0.125,7,8,\n",
    "pandas with its index": ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,7,8\n",
    "pandas without": "0,1,2\n1.5,-2,1234.25\n0.125,7,8\n",
    "id and label": "ID,a,b,c,Label\n17,1.5,-2,1234.25,3\n18,0.125,7,8,1\n",
    "a row of units": "a,b,c,label\nm,m,s,-\n1.5,-2,1234.25,3\n0.125,7,8,1\n",
    "a class named like a heading": "0,1,2,class\n1.5,-2,1234.25,target\n0.125,7,8,clutter\n",
    "class names": "1.5,-2,1234.25,setosa\n0.125,7,8,virginica\n",
    "thousands": '1.5,-2,"1,234.25"\n0.125,7,8\n',
    "thousands in German": "1,5;-2;1.234,25\n0,125;7;8\n",
    "typeset": "1,5;\u22122;1\u00a0234,25\n0,125;+7;8\n",
}


def table(folder, text, encoding="utf-8"):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    return echo_model(folder, x=["n", 3]), folder / "table.csv"


@pytest.mark.parametrize("form", TABLES)
def test_every_form_gives_the_same_samples(tmp_path, form):
    assert_fed(WANT, *table(tmp_path, TABLES[form]))


@pytest.mark.parametrize("text", ['"12,000",1,2\n3,4,0.5\n', "12.000;1;2\n3;4;0,5\n"])
def test_the_other_numbers_tell_thousands_from_decimals(tmp_path, text):
    assert_fed([[12000, 1, 2], [3, 4, 0.5]], *table(tmp_path, text))


def test_a_table_longer_than_any_buffer(tmp_path):
    x = np.random.default_rng(0).integers(-999, 999, (20000, 3))
    assert_fed(x, *table(tmp_path, "".join(f"{a};{b};{c}\r\n" for a, b, c in x)))


GOOD = "1,2,3\n" * 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,,3\n" + GOOD, "line 1: column 2 is empty"),
        ("1,n/a,3\n" + GOOD, "line 1: column 2 holds 'n/a'"),
        ("1,2\n" + GOOD, "line 1: column 3 is empty"),
        ("1,2,3,4\n" + GOOD, "line 1: column 4 holds '4'"),
        (GOOD + "\nTotal,8,12\n", "line 6: column 1 holds 'Total'"),
        (GOOD + "1,nan,3\n", "sample 4: holds NaN"),
        (GOOD + '1,"2,3\n', "line 5: a quote is never closed"),
        ("1.234;5;6\n7;8;9\n", "'1.234' may have decimals or thousands"),
        ('"1,234",5,6\n7,8,9\n', "'1,234' may have decimals or thousands"),
        ("1,25;0.5;6\n7;8;9\n", "one decimal mark"),
        ("1,2,5%\n3,4,7%\n", "column 3, taken as text"),
        ("1,2,3,4\n5,6,7,8\n", "2 rows of 4 numbers"),
        ("a,b,c\n", "no numbers"),
    ],
)
def test_a_flaw_is_refused_and_never_skipped(tmp_path, text, words):
    model, data = table(tmp_path, text)
    message = refusal("run", model, "--data", data, "-o", tmp_path / "out.npz")
    assert "table.csv" in message and words in message


def test_utf16_is_named(tmp_path):
    model, data = table(tmp_path, GOOD, "utf-16")
    assert "save it as UTF-8" in refusal("run", model, "--data", data, "-o", tmp_path / "out.npz")
