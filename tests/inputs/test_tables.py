import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xstmix import XstmixWarning
from xstmix.inputs.tables import as_frame_table, read_times

EXPECTED = np.array([[1.5, -2], [np.nan, 4000], [0.25, 6]])


def read(text, tmp_path, encoding="utf-8"):
    (tmp_path / "table.txt").write_bytes(text.encode(encoding))
    return as_frame_table(tmp_path / "table.txt", 3, "confounds")


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\n1.5\t-2\nn/a\t4000\n0.25\t6\n",
        "\ufeffa,b\r\n1.5,-2\r\n,4e3\r\n.25,6\r\n\r\n",
        'sep=;\n"a"; "b";\n1.5; −2;\nNA; 4000;\n0.25; 6;\n;;\n',
        "# motion\n  a   b\n 1.5  -2\n NaN  4000\n 0.25  +6",
        "a;b\n1,5;-2\n#N/A;4000\n0,25;6\n",
        ",a,b\n0,1.5,-2\n1,,4000\n2,0.25,6\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    values, names, times = read(text, tmp_path)
    np.testing.assert_array_equal(values, EXPECTED)
    assert (names, times) == (["a", "b"], None)


def test_a_column_of_remarks_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(XstmixWarning, match="'note' holds words such as 'moved'"):
        values, names, _ = read("a,note,b\n1.5,,-2\n,moved,4000\n0.25,,6\n", tmp_path)
    np.testing.assert_array_equal(values, EXPECTED)
    assert names == ["a", "b"]


def test_dates_count_from_the_first(tmp_path):
    times = read("time,a\n2020-02-28,1\n2020-02-29 12:00:00,2\n2020-03-01,3\n", tmp_path)[2]
    assert (times / 86400).tolist() == [0, 1.5, 2]


def test_a_table_with_no_header(tmp_path):
    np.testing.assert_array_equal(read("1.5 -2\nnan 4000\n0.25 6\n", tmp_path)[0], EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a\tb\n1\t2\n#DIV/0!\t4\n5\t6\n7\t8\n", "line 3, column 'a': '#DIV/0!'"),
        ("time\tb\n1\t2\nn/a\t4\n5\t6\n", r"table.txt\) has no 'time' in row 2"),
        ("a\tb\n1\t2\n3\n5\t6\n", "line 3 has 1 columns"),
        ("a\tb\n1\t2\n3\thigh\n5\t6\n", "line 3, column 'b': 'high' is not a number"),
        ("a\tb\n1\t2\n", "1 rows, but the data have 3 frames"),
        ("a\tb\n1,234\t2\n3\t4\n5\t6\n", "line 2, column 'a': '1,234'"),
    ],
)
def test_faulty_tables_name_the_place(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(text, tmp_path)


def test_another_encoding_is_refused_with_the_cure(tmp_path):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read("a\tb\n", tmp_path, "utf-16")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"time": [30, 90, 240], "a": [1, 2, 3]}),
        pd.DataFrame({"Time (min)": [0.5, 1.5, 4], "a": [1, 2, 3]}),
        pd.DataFrame({"FrameTimesStart": [0, 60, 120], "FrameTimesEnd": [60, 120, 360], "a": [1, 2, 3]}),
        pd.DataFrame({"frame_start": [0, 60, 120], "frame_duration": [60, 60, 240], "a": [1, 2, 3]}),
        pd.Series([1, 2, 3], pd.to_timedelta([30, 90, 240], "s"), name="a"),
        xr.DataArray([[1, 2, 3]], {"region": ["a"], "time": [30, 90, 240]}),
    ],
)
def test_a_tables_own_times(table):
    values, names, times = as_frame_table(table, None, "curves")
    assert (values.tolist(), names, times.tolist()) == ([[1], [2], [3]], ["a"], [30, 90, 240])


@pytest.mark.parametrize("text", ["30\n90\n240\n", "30, 90, 240", "t_min\tdose\n0.5\t1\n1.5\t1\n4\t1\n"])
def test_a_file_of_frame_times(text, tmp_path):
    (tmp_path / "times.txt").write_text(text)
    assert read_times(tmp_path / "times.txt").tolist() == [30, 90, 240]
