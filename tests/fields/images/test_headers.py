"""Hitachi's and Tescan's headers, in tags and in sidecars."""

import struct

import numpy as np
import pytest

from xpdeval import open_field
from xpdeval.fields.errors import FieldError

tifffile = pytest.importorskip("tifffile")

IMAGE = np.random.default_rng(0).integers(0, 255, (40, 64), "u1")
HITACHI = (
    "[SemImageFile]\r\nInstructName=SU8230\r\nSampleName=\r\nDataSize=64x32\r\n"
    "PixelSize=9.921875\r\nMagnification=10000\r\nCondition=Vacc=5kV  Mag=x10.0k\r\n"
)
TESCAN = "Device=MIRA3\r\nImageStripSize=6\r\nPixelSizeX=41.5e-9\r\nPixelSizeY=4.2e-008\r\n"
EXPECTED = {HITACHI: (9.921875e-9, 9.921875e-9, 32), TESCAN: (41.5e-9, 42e-9, 34)}


def read(path, **hints):
    u = open_field(path, **hints)
    return pytest.approx((float(u.x[1]), float(u.y[1]), u.sizes["y"]), rel=1e-9, abs=0)


def block(kind, payload):
    return struct.pack("<IH", len(payload) + 2, kind) + payload


@pytest.mark.parametrize(
    ("header", "code", "kind", "value"),
    [
        (TESCAN, 50431, 7, block(1, bytes(range(256))) + block(2, TESCAN.encode()) + block(0, b"")),
        (HITACHI, 40092, 1, HITACHI.encode("utf-16-le") + bytes(2)),
        (HITACHI, 270, 2, HITACHI.replace("\n", "").encode()),
    ],
    ids=["Tescan", "Hitachi comment", "Hitachi description"],
)
def test_tags(tmp_path, header, code, kind, value):
    tags = (
        {"description": value} if code == 270 else {"extratags": [(code, kind, len(value), value)]}
    )
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, metadata=None, **tags)
    assert read(tmp_path) == EXPECTED[header]


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
@pytest.mark.parametrize(("header", "name"), [(HITACHI, "a.1.txt"), (TESCAN, "a.1-tif.hdr")])
def test_sidecars(tmp_path, header, name, encoding):
    tifffile.imwrite(tmp_path / "a.1.tif", IMAGE)
    (tmp_path / "a.1.txt").write_text("My notes: PixelSize=5")
    (tmp_path / name).write_bytes(header.encode(encoding))
    assert read(tmp_path) == EXPECTED[header] == read(tmp_path / "*")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("64x32", "128x64", "128 pixels wide"),
        ("9.921875", "0", "PixelSize is '0'"),
        ("PixelSize", "P", "absent"),
    ],
)
def test_a_sidecar_that_does_not_fit_is_refused(tmp_path, old, new, cause):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    (tmp_path / "a.txt").write_text(HITACHI.replace(old, new))
    with pytest.raises(FieldError, match=rf"a\.txt .*{cause}.*pixel_size="):
        open_field(tmp_path)
    assert read(tmp_path, pixel_size="2 nm") == (2e-9, 2e-9, 40)
