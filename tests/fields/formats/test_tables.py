import re
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xpdeval import FieldError, open_field

T, X = np.array([0, 0.5, 2, 3]), np.arange(5) * 625.0
FIELD = xr.DataArray(np.round(np.sin(X / 900 - T[:, None]), 4), {"t": T, "x": X}, name="u")
LONG = FIELD.to_dataframe().reset_index()
TEXT = LONG.to_csv(index=False, lineterminator="\n")
WIDE = FIELD.to_pandas()
RUNS = pd.concat([LONG.assign(cells=n, u=LONG.u * n) for n in (20, 12)], ignore_index=True)


@pytest.fixture
def read(tmp_path):
    def read(content, **hints):
        (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return open_field(tmp_path / "a.csv", **hints)

    return read


def headed(header):
    return header + TEXT[TEXT.index("\n") :]


SAVED = {
    "plain": TEXT,
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": TEXT.replace("\n", "\r"),
    "utf-16 tabs": TEXT.replace(",", "\t").encode("utf-16"),
    "cp1252": headed("Time [s],Position (µm),u").encode("cp1252"),
    "decimal commas": LONG.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": LONG.to_csv(index=False, decimal=","),
    "thousands": LONG.assign(x=LONG.x.map("{:,.0f}".format)).to_csv(index=False),
    "thousands points": LONG.assign(x=LONG.x.map("{:,.0f}".format).str.replace(",", ".")).to_csv(
        index=False, sep=";", decimal=","
    ),
    "title": "Run 3, 12 March\nExported:,2024-03-12 10:00\nTime step,0.5\n\n" + TEXT + ",,\n\n",
    "sep line": "sep=|\n" + TEXT.replace(",", "|"),
    "savetxt": "# made by a script\n# " + TEXT.replace(",", "  "),
    "capitals": headed("T , X , U"),
    "units row": headed("t,x,u\n(s),(mm),(K)"),
    "group row": headed("Time,Place,Data\nt,x,u"),
    "units in cells": LONG.assign(t=LONG.t.map("{} h".format)).to_csv(index=False),
    "minus signs": TEXT.replace("-", "−"),
    "shuffled, with the index": LONG.sample(frac=1, random_state=0).to_csv(),
    "remarks": LONG.assign(remark="fine, I think", u_sd=LONG.u / 9, nu=0.1).to_csv(index=False),
    "rounding": LONG.assign(x=LONG.x * (1 + 1e-15 * LONG.t)).to_csv(index=False),
    "wide by time": WIDE.to_csv(),
    "wide by position": "A title\n\n" + WIDE.T.to_csv(sep=";", decimal=","),
    "wide with prefixes": WIDE.rename(columns="x={}".format).to_csv(index_label=""),
    "wide with units": WIDE.T.rename(columns="{} h".format).to_csv(index_label="depth"),
    "wide by sensor": WIDE.rename(columns=lambda x: f"TC{x:.0f} (x={x})").to_csv(),
    "wide with a corner": WIDE.to_csv(index_label="t\\x"),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved(read, name):
    xr.testing.assert_allclose(read(SAVED[name]).drop_vars("u_sd", errors="ignore"), FIELD)


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG.convert_dtypes(),
        LONG.astype(str),
        FIELD.to_series(),
        WIDE,
        WIDE.T,
        WIDE.reset_index(),
        FIELD.to_dataframe().unstack("x"),
        LONG.sample(frac=1, random_state=1),
    ],
)
def test_dataframes(frame):
    xr.testing.assert_allclose(open_field(frame), FIELD)


def test_workbooks(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["a test"]}).to_excel(book, sheet_name="Notes")
        LONG.to_excel(book, sheet_name="Long", startrow=3, startcol=2, index=False)
        book.sheets["Long"]["A1"] = "A title"
    xr.testing.assert_allclose(open_field(tmp_path / "a.xlsx"), FIELD)
    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        (-WIDE).to_excel(book, sheet_name="Wide", startcol=1)
    with pytest.raises(FieldError, match="sheet="):
        open_field(tmp_path / "a.xlsx")
    xr.testing.assert_allclose(open_field(tmp_path / "a.xlsx", sheet="wide"), -FIELD)


def test_units_are_kept(read):
    u = read(headed("time_h,Position [µm],Cell density (1/µm²)"))
    assert u.name == "Cell_density"
    assert [a.attrs["units"] for a in (u.t, u.x, u)] == ["h", "µm", "1/µm²"]


def test_hints_name_columns(read):
    with pytest.raises(FieldError, match="Name one with x="):
        read(headed("Age,Depth (m),y"), variable="y")
    u = read(headed("Age,Depth (m),y"), t="age", x="depth", variable="y")
    xr.testing.assert_allclose(u, FIELD)


def test_labels_become_ensemble_dims(read):
    both = pd.concat([RUNS.assign(well=well, v=RUNS.u + 1) for well in ("1A", "1B")])
    data = read(both.sample(frac=1, random_state=0).to_csv(index=False))
    assert (list(data), data.u.dims) == (["u", "v"], ("well", "cells", "t", "x"))
    np.testing.assert_allclose(data.u.sel(well="1B", cells=12), 12 * FIELD)
    wide = RUNS.pivot(index=["cells", "t"], columns="x", values="u")
    np.testing.assert_allclose(read(wide.to_csv()).sel(cells=20), 20 * FIELD)
    melted = LONG.assign(v=-LONG.u).melt(["t", "x"])
    np.testing.assert_allclose(open_field(melted).v, -FIELD)


def test_runs_at_different_times_are_not_merged():
    u = open_field(LONG.assign(run=np.where(LONG.t.isin([0, 2]), "a", "b")))
    assert u.sel(run="a").notnull().all("x").values.tolist() == [True, False, True, False]


def test_gaps_are_missing_values(read):
    u = read(LONG.assign(u=LONG.u.mask(LONG.index == 3)).drop(7).to_csv(index=False, na_rep="n/a"))
    assert int(u.isnull().sum()) == 2
    assert "1 of 20 points" in u.attrs["history"]


def test_two_space_dims_and_complex_values(read):
    u = (FIELD * xr.DataArray([1, 2j, 3], {"y": [0, 1, 2]})).rename("u")
    xr.testing.assert_allclose(read(u.to_dataframe().to_csv()), u)


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%dT%H:%MZ", "%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"],
)
def test_dates(read, layout):
    dates = pd.Timestamp("2024-03-11") + pd.to_timedelta(LONG.t, "D")
    text = LONG.assign(t=dates.dt.strftime(layout)).to_csv(index=False)
    assert read(text).t[0] == np.datetime64("2024-03-11")
    xr.testing.assert_allclose(read(text, time_unit="D"), FIELD)


def test_ambiguous_dates_and_clock_times(read):
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(2 * LONG.t, "D")
    text = LONG.assign(t=dates.dt.strftime("%d/%m/%Y")).to_csv(index=False)
    with pytest.raises(FieldError, match="day or the month"):
        read(text)
    xr.testing.assert_allclose(read(text, date_format="%d/%m/%Y", time_unit="2D"), FIELD)
    moments = pd.Timestamp("2024-03-01 23:00") + pd.to_timedelta(LONG.t, "h")
    split = LONG.assign(t=moments.dt.strftime("%H:%M:%S"), date=moments.dt.date)
    xr.testing.assert_allclose(read(split.to_csv(index=False), time_unit="h"), FIELD)


@pytest.mark.parametrize(
    "days", [[45350, 45351, 45354, 45356], [20240228, 20240229, 20240303, 20240305]]
)
def test_dates_written_as_numbers(days):
    u = open_field(LONG.assign(t=np.repeat(days, 5)).rename(columns={"t": "Date"}))
    assert u.t[0] == np.datetime64("2024-02-28")
    np.testing.assert_array_equal((u.t - u.t[0]) / np.timedelta64(2, "D"), T)


def test_a_stated_unit_is_converted_and_never_ignored(read):
    text = headed("Time（min）,x,u")
    np.testing.assert_allclose(read(text, time_unit="s").t, 60 * T)
    with pytest.raises(FieldError, match="numbers in min"):
        read(text).pdeval.describe(time_unit="s")


def test_matrices_need_their_orientation(read):
    for text, hints in [
        (WIDE.T.to_csv(index_label=""), {"dims": "x,t"}),
        (WIDE.to_csv(index=False, header=False), {"dims": "t,x", "t": T, "dx": 625}),
    ]:
        with pytest.raises(FieldError, match="dims="):
            read(text)
        xr.testing.assert_allclose(read(text, **hints), FIELD)
    probes = WIDE.set_axis(list("abcde"), axis=1).to_csv()
    with pytest.raises(FieldError, match="dx="):
        read(probes)
    xr.testing.assert_allclose(read(probes, dx=625), FIELD)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT + "0.5,625.0,7\n", r"t = 0.5, x = 625.0 is duplicated, in rows 8 and 22"),
        (TEXT + TEXT.partition("\n")[2], "duplicated"),
        (pd.concat([RUNS, RUNS[3:4]]).to_csv(index=False), "duplicated"),
        (pd.concat([LONG, LONG.assign(u=1 + LONG.u)]).assign(v=LONG.u).to_csv(), "duplicated"),
        (TEXT.replace("0.5,625.0,", "0.5,625.0,about "), "row 8, column 'u'.*not a number"),
        (TEXT.replace("0.5,625.0,", "0.5,,"), "row 8, column 'x'"),
        (TEXT.replace("0.5,625.0,", "0,5,625.0,"), "row 8 has 4 cells"),
        (TEXT[: TEXT.rindex(",")], "truncated"),
        ("t,x,u\n", "no rows"),
        ("t,0,1\ns,K,mK\n0,1,2\n1,3,4\n", "K.*mK. Use one unit"),
        ("t,a (K) @ x=0,b (Pa) @ x=1\n0,1,2\n1,3,4\n", "K.*Pa. Use one unit"),
        (LONG.assign(run="a").to_csv(index=False) + "27,25000,1,Total\n", "row 22.*no other row"),
        (WIDE.to_csv().replace("625.0", "about 625"), "headed 'about 625'"),
        ("t;x;u\n0;1.250;1\n0;2.500;2\n1;1.250;3\n1;2.500;4\n", "decimal="),
        ('t,x,u\n0,"1,250",1\n0,"2,500",2\n1,"1,250",3\n1,"2,500",4\n', "decimal="),
        ("y,x,u\n" + "".join(f"{i},{i * i},1.5\n" for i in range(30)), "do not lie on a grid"),
        ("t,x,u\n0 h,0,1\n0 h,1,2\n1 h,0,3\n60 min,1,4\n", "row 5|unit"),
    ],
)
def test_faults_name_their_place(read, text, cause):
    with pytest.raises(FieldError, match=rf"a\.csv: .*({cause})"):
        read(text)


def test_the_scratch_assay(shared):
    path = shared / "data" / "scratch_assay.csv"
    u = open_field(path)
    assert dict(u.sizes) == {"cells_per_well": 2, "t": 5, "x": 38}
    peer = pd.read_csv(path).set_index(["cells_per_well", "time_h", "position_um"]).to_xarray()
    np.testing.assert_allclose(u, peer.density, rtol=1e-12)
    named = open_field(path, t="time_h", x="position_um", variable="density")
    xr.testing.assert_equal(named, u)


def test_a_bracketed_number_is_not_read_as_positive(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,u\n0,0,1\n0,1,(2.5)\n1,0,3\n1,1,4\n")
    with pytest.raises(FieldError, match=r"row 3.*\(2\.5\)"):
        open_field(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("t,x,u\n0,0,1\n0,1,(2.5-1j)\n1,0,3\n1,1,4\n")
    assert open_field(tmp_path / "a.csv").values[0, 1] == 2.5 - 1j


def test_the_columns_of_a_wide_table_share_their_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("t;0;1\n0;0.5;438.389\n1;0.25;120.500\n")
    assert open_field(tmp_path / "a.csv").values.tolist() == [[0.5, 438.389], [0.25, 120.5]]


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("x,Day 0,Day 2\n0,1,2\n5,3,4\n", 48),
        ("Days,x,u\n0,0,1\n0,5,3\n2,0,2\n2,5,4\n", 48),
        ("% Model,a.mph\n% X,u (1) @ t=0,u (1) @ t=2\n0,1,2\n5,3,4\n", 2),
        ("|t|x|u|\n|---|---|--:|\n|0|0|1|\n|0|5|3|\n|2|0|2|\n|2|5|4|\n", 2),
        ("% Model: a.mph\n% X    u (1) @ t=0    u (1) @ t=2\n0    1    2\n5    3    4\n", 2),
        ("t (d)  x  u [mol / l]\n0 0 1\n0 5 3\n2 0 2\n2 5 4\n", 48),
        ('"t" "x" "u"\n"1" 0 0 1\n"2" 0 5 3\n"4" 2 0 2\n"3" 2 5 4\n', 2),
    ],
    ids=["wide days", "long days", "COMSOL", "Markdown", "spaced COMSOL", "spaced units", "R"],
)
def test_times_and_their_unit_in_headers(tmp_path, text, hours):
    (tmp_path / "a.csv").write_text(text)
    u = open_field(tmp_path / "a.csv", time_unit="h")
    assert (u.t.values.tolist(), u.values.tolist()) == ([0, hours], [[1, 3], [2, 4]])
    assert not u.x.attrs


def test_times_of_day_past_midnight_are_refused(tmp_path):
    rows = [f"{hour}:30:00,{x},{x}" for hour in (22, 23, 0, 1) for x in (0, 1)]
    (tmp_path / "a.csv").write_text("\n".join(["time,x,u", *rows]))
    with pytest.raises(FieldError, match=r"row 6.*midnight"):
        open_field(tmp_path / "a.csv")


def test_unquoted_decimal_commas_are_not_taken_for_row_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,u\n0,0,1,5\n0,1,2,5\n1,0,3,5\n1,1,4,5\n")
    with pytest.raises(FieldError, match="row 2 has 4 cells, not 3"):
        open_field(tmp_path / "a.csv")


def test_a_spaced_complex_value_is_not_a_unit(tmp_path):
    (tmp_path / "a.txt").write_text("t x v u\n0 0 nan (1+2j)\n0 1 1 (2+0j)\n1 0 1 3\n1 1 1 4\n")
    assert open_field(tmp_path / "a.txt").u.values.tolist() == [[1 + 2j, 2], [3, 4]]


def comsol(tmp_path, axes, headings, separator="   "):
    points = np.stack(np.meshgrid(*[[0, 0.25, 0.5]] * len(axes)), -1).reshape(-1, len(axes))
    rows = [[*point, *(point.sum() + np.arange(len(headings)))] for point in points]
    lines = [["% Length unit:", "mm"], ["% " + axes[0], *axes[1:], *headings], *rows]
    (tmp_path / "e.txt").write_text("\n".join(separator.join(map(str, row)) for row in lines))
    return tmp_path / "e.txt"


@pytest.mark.parametrize("axes", ["X", "XY"])
def test_comsol_headings_name_the_fields(tmp_path, axes):
    headings = [f"{name} @ t={t}" for t in (0, 0.1) for name in ("T (K)", "R (mol/(m^3*s))")]
    data = open_field(path := comsol(tmp_path, axes, headings))
    assert [data[n].attrs["units"] for n in ("T", "R", "x")] == ["K", "mol/(m^3*s)", "mm"]
    rise = data["R"] - sum(data[axis] for axis in axes.lower())
    np.testing.assert_allclose(rise - (1 + 20 * data.t), 0)
    xr.testing.assert_equal(open_field(path, variable="R"), data["R"])
    with pytest.raises(FieldError, match="names no single one"):
        open_field(path, variable="c")


def test_comsol_exports_that_are_not_one_cartesian_run(tmp_path):
    with pytest.raises(FieldError, match="Cartesian"):
        open_field(comsol(tmp_path, "RZ", ["T (K) @ t=0", "T (K) @ t=1"]))
    with pytest.raises(FieldError, match="same points"):
        open_field(comsol(tmp_path, "X", ["u @ t=0", "u @ t=1", "v @ t=0", "v @ t=2"]))
    sweep = [f"u (1) @ t={t}, p={p}" for p in (1, 2) for t in (0, 0.5)]
    with pytest.raises(FieldError, match="sweep"):
        open_field(comsol(tmp_path, "X", sweep))
    assert open_field(comsol(tmp_path, "X", sweep[:2])).t.values.tolist() == [0, 0.5]


@pytest.mark.parametrize("rows", [slice(None), slice(7, 8)])
def test_formulas_that_were_never_calculated_are_refused(tmp_path, rows):
    pytest.importorskip("openpyxl")
    table = LONG.assign(v=LONG.u.astype(object))
    table.iloc[rows, 3] = "=1+1"
    table.to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(FieldError, match=rf"cell D{2 + (rows.start or 0)} holds a formula"):
        open_field(tmp_path / "a.xlsx")


def test_calculated_formulas_and_hours_past_a_day(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.calculation.fullCalcOnLoad = False
    book.active.append(["time", "x", "u"])
    for t, x, u in LONG.to_numpy().tolist():
        book.active.append([t, x, u if x else "=0*1"])
        book.active.cell(book.active.max_row, 1).number_format = "h:mm"
    book.save(tmp_path / "typed.xlsx")
    with ZipFile(tmp_path / "typed.xlsx") as typed, ZipFile(tmp_path / "a.xlsx", "w") as saved:
        for name in typed.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", typed.read(name)))
    u = open_field(tmp_path / "a.xlsx", time_unit="D")
    xr.testing.assert_allclose(u, FIELD.where(FIELD.x > 0, 0))


def test_one_odd_cell_in_a_long_table_is_found(read):
    table = pd.DataFrame({"t": np.repeat([0, 1], 400), "x": np.tile(np.arange(400), 2), "u": "0.5"})
    table.loc[701, "u"] = "1_5"
    with pytest.raises(FieldError, match=r"row 703.*not a number"):
        read(table.to_csv(index=False))


def test_unmarked_utf16_asks_for_its_encoding(read):
    with pytest.raises(FieldError, match="encoding="):
        read(TEXT.encode("utf-16-le"))
    xr.testing.assert_allclose(read(TEXT.encode("utf-16-le"), encoding="utf-16-le"), FIELD)


@pytest.mark.parametrize(
    "names", [("f.9", "f.10", "F.11"), ("t0,25", "t0,5", "t2"), ("1e-3", "0.25", "0.5")]
)
def test_files_go_in_natural_order(tmp_path, names):
    for level, name in enumerate(names):
        (tmp_path / f"{name}.csv").write_text(f"x,u\n0,{level}\n1,9\n")
    assert open_field(tmp_path, dt=1).values[:, 0].tolist() == [0, 1, 2]
