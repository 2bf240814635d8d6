import pandas as pd

from xpdeval.reporting.escaping import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+A", "-u_xx", "@x", "\t=1", " =1", "u_t = -∇²u", "a\r=1"]
    table = pd.DataFrame({"candidate": names, "value": -0.375, "=by": pd.Categorical(names)})
    write_csv(table, tmp_path / "t.csv")
    back = pd.read_csv(tmp_path / "t.csv")
    expected = ["'" + name for name in names[:6]] + names[6:]
    assert back["candidate"].tolist() == back["'=by"].tolist() == expected
    assert (back["value"] == -0.375).all()
    assert table["candidate"].tolist() == names
