import re
import struct
import zlib

import numpy as np
import pytest

from xpdeval.fields.describe import describe
from xpdeval.fields.errors import FieldError
from xpdeval.fields.open import open_field

tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")
ImageDraw = pytest.importorskip("PIL.ImageDraw")


def frame(seed=0, shape=(24, 32), dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def rows(field):
    """The frames as images again: (t, row, column)."""
    return field.transpose(..., "y", "x").to_numpy()


def write(folder, names):
    for seed, name in enumerate(names):
        Image.fromarray(frame(seed)).save(folder / name)
    return sorted(folder.iterdir())


def png(width, height, depth, colour_type, data):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def with_bar(image, height, background=0, ink=255):
    bar = Image.new("L", (image.shape[1], height), background)
    draw = ImageDraw.Draw(bar)
    draw.text((4, 3), "SEI  15.0kV  x5,000  WD 10mm", fill=ink)
    draw.rectangle((image.shape[1] - 40, 8, image.shape[1] - 8, 10), fill=ink)
    return np.vstack([image, np.asarray(bar)])


@pytest.mark.parametrize(
    ("name", "shape", "pixel", "cut"),
    [
        ("fei_helios_16bit", (1, 512, 442), 3.3724e-6, 29),
        ("zeiss_1k", (1, 1024, 691), 2.614514e-6, 77),
        ("imagej_stack", (2, 68, 68), 1.6867e-7, 0),
    ],
)
def test_real_micrographs(shared, name, shape, pixel, cut):
    path = shared / f"data/sem/{name}.tif"
    u = open_field([path])
    assert (u.dims, u.shape, u.attrs["info_bar_rows"]) == (("t", "x", "y"), shape, cut)
    for axis in (u.x, u.y):
        assert np.diff(axis) == pytest.approx(pixel, rel=5e-5)
        assert axis.units == "m"
    assert (f"{cut} rows" in u.history) == (cut > 0)
    stored = tifffile.imread(path).reshape(shape[0], -1, shape[1])
    assert np.array_equal(rows(u), stored[:, : shape[2]])


@pytest.mark.parametrize(("name", "kept"), [("fei_helios_16bit", 442), ("zeiss_1k", 691)])
def test_real_bars_are_found_without_their_tags(shared, tmp_path, name, kept):
    Image.fromarray(tifffile.imread(shared / f"data/sem/{name}.tif")).save(tmp_path / "a.png")
    assert open_field([tmp_path / "a.png"]).sizes["y"] == kept


def test_a_real_micrograph_is_described(shared):
    facts = describe(open_field([shared / "data/sem/zeiss_1k.tif"])).set_index("property")
    assert not facts.value["periodic"].any()
    assert (facts.note["spacing"] == "2.6145e-06").all()
    assert facts.value["history"].str.contains("info bar of 77 rows").any()


def test_a_real_bar_is_found_in_a_jpeg(shared, tmp_path):
    image = Image.fromarray(tifffile.imread(shared / "data/sem/zeiss_1k.tif"))
    image.save(tmp_path / "a.jpg", quality=90)
    u = open_field(tmp_path)
    assert u.sizes["y"] == pytest.approx(691, abs=1)
    assert "JPEG compression" in u.history


def test_zeiss_states_its_pixel_for_a_width_of_1024(tmp_path):
    tag = b"0\r\n0\r\n0\r\n2.0e-008\r\n100\r\nAP_PIXEL_SIZE\r\nPixel Size = 20.00 nm\r\n"
    tifffile.imwrite(
        tmp_path / "a.tif", frame(0, (48, 2048)), extratags=[(34118, 1, len(tag), tag)]
    )
    assert float(open_field([tmp_path / "a.tif"]).x[1]) == pytest.approx(1e-8)


@pytest.mark.parametrize("unit", ["inch", "centimeter"])
def test_dpi_is_never_a_pixel_size(tmp_path, unit):
    tifffile.imwrite(tmp_path / "a.tif", frame(), resolution=(300, 300), resolutionunit=unit)
    u = open_field([tmp_path / "a.tif"])
    assert (u.x.units, float(u.x[1])) == ("pixel", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1", "cp932"])
@pytest.mark.parametrize("padding", [b"", bytes(64)], ids=["plain", "padded"])
def test_jeol_sidecar(tmp_path, encoding, padding):
    micro = "μ" if encoding == "cp932" else "µ"
    text = f"$CM_FULL_SIZE 32 20\r\n$$SM_MICRON_BAR 20\r\n$$SM_MICRON_MARKER 0,5{micro}m\r\n"
    (tmp_path / "a.txt").write_bytes(text.encode(encoding) + padding)
    Image.fromarray(frame()).save(tmp_path / "a.bmp")
    u = open_field(tmp_path)
    assert (float(u.x[1]), u.sizes["y"]) == (pytest.approx(2.5e-8), 20)


def test_an_unusable_sidecar_asks_for_the_pixel_size(tmp_path):
    paths = write(tmp_path, ["a.png"])
    (tmp_path / "a.txt").write_text("$$SM_MICRON_BAR 0\n$$SM_MICRON_MARKER 1um\n")
    with pytest.raises(FieldError, match=r"a\.txt.*pixel_size="):
        open_field(paths)
    u = open_field(paths, pixel_size=("12 nm", 2e-8))
    assert (float(u.x[1]), float(u.y[1])) == pytest.approx((1.2e-8, 2e-8))


@pytest.mark.parametrize(
    ("names", "hint", "times"),
    [
        (["f9.png", "f10.png", "f100.png"], None, [9, 10, 100]),
        (["Ni_800nm_2.png", "NI_800nm_15.TIF"], None, [2, 15]),
        (["spot7_N1.png", "spot2_N5.png", "spot4_N50.png"], None, [1, 5, 50]),
        (["03_1pulse.png", "01_20 pulses.png"], None, [1, 20]),
        (["u_0.25.png", "u_0.5.png", "u_10.png"], None, [0.25, 0.5, 10]),
        (["t=-1.png", "t=0,5.png"], None, [-1, 0.5]),
        (["run9_dose3.png", "run4_dose8.png"], "dose", [3, 8]),
        (["2P_004.png", "10P_001.png"], "{t}P_*", [2, 10]),
        (["a7_12p.png", "a3_115P.png"], "*{t}P.png", [12, 115]),
        (["Ni (1)-0.5.png", "Ni (2)-1e3.png"], "Ni (?)-{t}", [0.5, 1000]),
        (["a_-2.png", "b-1,5.png"], "*{t}", [-2, 1.5]),
        (["9_2P_004.png", "1_10P_001.png"], r"(\d+)P", [2, 10]),
        (["9_2p_004.png", "1_10P_001.png"], re.compile(r"(?P<t>\d+)p", re.IGNORECASE), [2, 10]),
        (["a.png", "b.png"], None, [0, 1]),
        (["f9.png", "f10.png"], [4, 7], [4, 7]),
        (["f9.png", "f10.png"], 0.5, [0, 0.5]),
    ],
)
def test_order_and_times(tmp_path, names, hint, times):
    u = open_field(write(tmp_path, names), t=hint)
    assert u.t.values.tolist() == times
    assert np.array_equal(rows(u), [frame(seed) for seed in range(len(names))])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a1_b5.png", "a2_b3.png"], "several numbers"),
        (["f1.png", "f2.png", "overview.png"], "overview.png has no number"),
        (["t500ms.png", "t1s.png"], "different units"),
        (["f1.png", "f1.tif", "f2.png", "f2.tif"], "both stand at t = 1"),
    ],
)
def test_names_that_do_not_tell_the_time_are_refused(tmp_path, names, cause):
    with pytest.raises(FieldError, match=cause):
        open_field(write(tmp_path, names))


def test_a_template_reads_folders_and_does_not_guess(tmp_path):
    for dose in ("5P", "20P"):
        (tmp_path / dose).mkdir()
        write(tmp_path / dose, ["a_1_7.png", "a_2_9.png"])
    u = open_field(tmp_path / "*/*.png", t="{t}P/*")
    assert (u.t.values.tolist(), u.sizes["spot"]) == ([5, 20], 2)
    with pytest.raises(FieldError, match="several ways: 1 or 7"):
        open_field(tmp_path / "5P", t="*_{t}*")


def test_several_spots_per_count_become_an_ensemble(tmp_path):
    u = open_field(write(tmp_path, ["N5_a.png", "N10_a.png", "N5_b.png", "N10_b.png"]))
    assert u.dims == ("spot", "t", "x", "y")
    assert np.array_equal(rows(u), [[frame(0), frame(1)], [frame(2), frame(3)]])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "I;16", "lzw", "lzw16"])
def test_every_pixel_format_gives_the_same_values(tmp_path, name, mode):
    values = frame(dtype=np.uint16 if "16" in mode else np.uint8)
    image, options = Image.fromarray(values), {}
    if mode == "P":
        image = Image.fromarray(255 - values)
        image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    elif mode.startswith("lzw"):
        options = {"compression": "tiff_lzw"}
    else:
        image = image.convert(mode)
    image.save(tmp_path / name, **options)
    assert np.array_equal(rows(open_field([tmp_path / name]))[0], values)


@pytest.mark.parametrize(("colour_type", "samples"), [(2, 3), (4, 2), (6, 4)])
def test_sixteen_bit_colour_png_keeps_its_depth(tmp_path, colour_type, samples):
    values = frame(dtype=np.uint16) | 1
    data = b"".join(b"\0" + np.repeat(row, samples).astype(">u2").tobytes() for row in values)
    (tmp_path / "a.png").write_bytes(png(32, 24, 16, colour_type, data))
    assert np.array_equal(rows(open_field([tmp_path / "a.png"]))[0], values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_that_of_a_viewer(tmp_path, orientation):
    tifffile.imwrite(tmp_path / "a.tif", frame(), extratags=[(274, 3, 1, orientation)])
    image = Image.fromarray(frame())
    image.getexif()[274] = orientation
    image.save(tmp_path / "b.png", exif=image.getexif())
    seen = pytest.importorskip("PIL.ImageOps").exif_transpose(image)
    for name in ("a.tif", "b.png"):
        assert np.array_equal(rows(open_field([tmp_path / name]))[0], seen)


def test_colour_needs_a_channel_but_annotations_are_only_masked(tmp_path):
    colour = frame(shape=(24, 32, 3))
    Image.fromarray(colour).save(tmp_path / "a.png")
    with pytest.raises(FieldError, match=r"a\.png is in colour.*channel="):
        open_field([tmp_path / "a.png"])
    assert np.array_equal(rows(open_field([tmp_path / "a.png"], channel="blue"))[0], colour[..., 2])
    marked = np.repeat(frame()[..., None], 3, axis=2)
    marked[5, 3:13] = (0, 255, 0)
    Image.fromarray(marked).save(tmp_path / "b.png")
    assert int(open_field([tmp_path / "b.png"]).isnull().sum()) == 10


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"photometric": "minisblack", "byteorder": ">", "compression": "zlib", "tile": (16, 16)},
        {"photometric": "minisblack", "bigtiff": True, "metadata": None},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"ome": True, "photometric": "minisblack"},
    ],
)
@pytest.mark.parametrize("chunks", [None, {"t": 2}])
def test_stacks(tmp_path, options, chunks):
    stack = frame(shape=(4, 24, 32), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    u = open_field([tmp_path / "a.tif"], chunks=chunks)
    assert (u.chunks is None) == (chunks is None)
    assert np.array_equal(rows(u), stack)


def test_hyperstack_of_volumes(tmp_path):
    stack = frame(shape=(3, 5, 2, 24, 32))
    metadata = {"axes": "TZCYX", "unit": "nm", "spacing": 7, "finterval": 0.5}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(2, 4), metadata=metadata)
    with pytest.raises(FieldError, match="2 channels"):
        open_field([tmp_path / "a.tif"])
    u = open_field([tmp_path / "a.tif"], channel=1)
    assert np.array_equal(u.transpose("t", "z", "y", "x"), stack[:, :, 1])
    assert [float(u[dim][1]) for dim in "txyz"] == pytest.approx(
        [0.5, 5e-10, 2.5e-10, 7e-9], 1e-9, 0
    )


def test_several_stacks_are_members_unless_times_join_them(tmp_path):
    for seed in range(2):
        tifffile.imwrite(tmp_path / f"{seed}.tif", frame(seed, (5, 24, 32)))
    paths = list(tmp_path.iterdir())
    assert open_field(paths).sizes == {"file": 2, "t": 5, "x": 32, "y": 24}
    assert np.array_equal(rows(open_field(paths, t=range(10)))[5:], frame(1, (5, 24, 32)))


def test_a_page_of_another_size_is_named_and_a_thumbnail_is_ignored(tmp_path):
    for kind in (0, 1):
        with tifffile.TiffWriter(tmp_path / f"{kind}.tif") as tiff:
            tiff.write(frame())
            tiff.write(frame(shape=(6, 8)), subfiletype=kind)
    with pytest.raises(FieldError, match=r"Page 2 of .*0\.tif is 8×6"):
        open_field([tmp_path / "0.tif"])
    assert open_field([tmp_path / "1.tif"]).shape == (1, 32, 24)


@pytest.mark.parametrize(("background", "ink"), [(0, 255), (255, 0), (60, 255)])
def test_the_bar_that_makes_unrelated_frames_correlate_is_cut(tmp_path, background, ink):
    for n in range(2):
        image = np.random.default_rng(n).normal(128, 4, (160, 220)).astype(np.uint8)
        Image.fromarray(with_bar(image, 20, background, ink)).save(tmp_path / f"{n}.png")
    paths = list(tmp_path.iterdir())
    cut, whole = open_field(paths), open_field(paths, info_bar=False)
    assert cut.attrs["info_bar_rows"] == 20
    assert np.corrcoef(whole.values.reshape(2, -1))[0, 1] > 0.95
    assert abs(np.corrcoef(cut.values.reshape(2, -1))[0, 1]) < 0.03
    assert open_field(paths, info_bar=30).sizes["y"] == 150


@pytest.mark.parametrize(
    "scene",
    [
        lambda x, y: np.exp(-40 * ((x - 0.5) ** 2 + (y - 0.3) ** 2)),
        lambda x, y: 0.5 + 0.5 * np.sin(40 * y) + 0 * x,
        lambda x, y: (y < 0.8) + 0.0 * x,
        lambda x, y: np.clip(0.8 - y, 0, 1) * (1 + np.sin(20 * x)) / 2,
        lambda x, y: 1.0 * (np.sin(30 * x) * np.sin(30 * y) > 0),
        lambda x, y: 0 * x,
    ],
)
def test_flat_parts_of_a_clean_field_are_not_a_bar(tmp_path, scene):
    image = (255 * scene(*np.meshgrid(*[np.linspace(0, 1, 128)] * 2))).astype(np.uint8)
    Image.fromarray(image).save(tmp_path / "a.png")
    assert open_field([tmp_path / "a.png"]).sizes["y"] == 128


@pytest.mark.parametrize("kind", ["png", "tif", "imagej", "zlib", "pillow"])
def test_a_file_cut_anywhere_is_refused_or_read_whole(tmp_path, kind):
    stack, path = frame(shape=(5, 24, 32)), tmp_path / "cut.tif"
    if kind in ("png", "pillow"):
        first, *rest = map(Image.fromarray, stack)
        first.save(path, "PNG" if kind == "png" else "TIFF", save_all=True, append_images=rest)
    else:
        tifffile.imwrite(path, stack, imagej=kind == "imagej", compression=kind == "zlib" or None)
    whole = path.read_bytes()
    assert np.array_equal(rows(open_field([path])), stack)
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        try:
            assert np.array_equal(rows(open_field([path])), stack)
        except FieldError as error:
            assert "cut.tif" in str(error)


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"t,x,u\n", "is not a TIFF")])
def test_what_is_no_image_is_named(tmp_path, content, cause):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(FieldError, match=rf"a\.png(: it)? {cause}"):
        open_field([tmp_path / "a.png"])


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    (tmp_path / "a.png").write_bytes(png(60000, 60000, 8, 0, b"\0"))
    tifffile.imwrite(tmp_path / "a.tif", frame())
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(60000)
    for name in ("a.png", "a.tif"):
        with pytest.raises(
            FieldError, match="60000×60000 pixels, more than the limit of 67,108,864"
        ):
            open_field([tmp_path / name])


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ({"t": [1, 2, 3]}, "3 times"),
        ({"t": [1, np.nan]}, "finite"),
        ({"t": "{t}P_*"}, r"1\.png does not match"),
        ({"t": r"\d+"}, "one group"),
        ({"t": "{dose}"}, "one {t}"),
        ({"t": "(1"}, "not a pattern"),
        ({"t": "(png)"}, "'png' from .* not a number"),
        ({"pixel_size": -1}, "not a length"),
        ({"pixel_size": "3 kg"}, "not a length"),
        ({"info_bar": 24}, "below 24"),
        ({"sheet": 1}, "does not apply to images"),
    ],
)
def test_bad_hints(tmp_path, hints, cause):
    with pytest.raises(FieldError, match=cause):
        open_field(write(tmp_path, ["1.png", "2.png"]), **hints)
