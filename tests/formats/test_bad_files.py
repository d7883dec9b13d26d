"""Bad files as a process meets them: under a cap on memory, and with native libraries writing to its terminal."""

import gzip
import json
import re
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from curate.errors import InputError
from curate.formats import formats, read_image, read_segmentation
from tests.dicom.builders import Scan, edit, tool
from tests.formats.builders import disc, oblique, picture, random_labels, read, segmentation, series, source, write

HEADROOM = 200 * 2**20
CAPPED = f"""
import json, resource, sys
from pathlib import Path
import psutil, scipy.ndimage
from curate.errors import InputError
from curate.formats import Source, formats, read_image, read_segmentation

def outcome(name, path):
    source = Source(name, (Path(path),))
    try:
        if name == "dicom":
            (image := read_image(source)).read(image.grid.box)
        else:
            read_segmentation(source, scan if name == "rtstruct" else None)
    except InputError as error:
        return str(error)
    return "read"

files, slices = json.load(sys.stdin)
scan = Source("dicom", tuple(map(Path, slices)))
[found.adapter for found in formats().values()]
cap = psutil.Process().memory_info().vms + {HEADROOM}
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    bytearray(2 * {HEADROOM})
except MemoryError:
    print(json.dumps([outcome(*file) for file in files]))
"""


def claiming(name, path, side):
    """The file's bytes with a header that says its slices are `side` pixels a side."""
    content = path.read_bytes()
    if name == "nifti":
        plain = bytearray(gzip.decompress(content))
        struct.pack_into("<2h", plain, 42, side, side)
        return gzip.compress(plain)
    if name == "png":
        chunk = b"IHDR" + struct.pack(">2I", side, side) + content[24:29]
        return content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]
    if name == "tiff":
        return re.sub(
            rb"(?s)([\0\x01]\x01[\x03\x04]\0\x01\0\0\0)....", lambda tag: tag[1] + struct.pack("<I", side), content
        )
    if name.startswith("dicom"):
        return re.sub(rb"(?s)(\x28\0[\x10\x11]\0US\x02\0)..", lambda tag: tag[1] + struct.pack("<H", side), content)
    return re.sub(rb"(sizes: |DimSize = )\d+ \d+", rb"\g<1>%d %d" % (side, side), content)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_bad_files_of_every_format_are_refused_quietly_under_a_memory_cap(tmp_path):
    content = segmentation(random_labels(), oblique())
    scan = series(content.grid, tmp_path)
    names = [name for name, found in formats().items() if "write" in found.can and name != "drishti"]
    sound = {name: write(name, content, tmp_path / name, image=scan).source.files[0] for name in names}
    files = []
    for name, path in (sound | {"dicom": scan.files[0]}).items():
        whole = path.read_bytes()
        variants = {
            "sound": whole,
            "cut": whole[: len(whole) // 2],
            "noise": whole[:20] + np.random.default_rng(0).bytes(5000),
            "zeros": whole[:20],
            "foreign": sound["png" if name == "nifti" else "nifti"].read_bytes(),
        }
        if name != "rtstruct":
            variants |= {f"side-{side}": claiming(name, path, side) for side in (11_000, 32_000)}
        for label, data in variants.items():
            with (file := tmp_path / f"{label}.{name}.{path.name}").open("wb") as stream:
                stream.write(data)
                stream.truncate(2 * HEADROOM if label == "zeros" else None)
            files.append((name, str(file)))
    given = json.dumps([files, list(map(str, scan.files))])
    done = subprocess.run([sys.executable, "-c", CAPPED], input=given, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for (_, file), outcome in zip(files, json.loads(done.stdout), strict=True):
        assert outcome == "read" if "sound." in file else outcome.startswith(f"{file}: "), (file, outcome)


@pytest.mark.parametrize("compression", ["group4", "tiff_lzw"])
def test_a_tiff_that_libtiff_complains_of_is_refused_quietly(tmp_path, capfd, compression):
    path = picture(tmp_path / "a.tif", disc(), compression=compression)
    content = path.read_bytes()
    path.write_bytes(content[:14] + b"\x02\x01\x80\x02\xff\xff" + content[20:])
    with pytest.raises(InputError, match="damaged"):
        read(path)
    assert capfd.readouterr() == ("", "")


def test_lossless_jpeg_that_ends_early_is_refused_quietly(tmp_path, capfd):
    path = tmp_path / "coded.dcm"
    assert tool("_gdcm", "gdcmconv", "--jpeg", Scan(tmp_path, (1, 40, 48)).files[0], path).returncode == 0
    edit(path, lambda made: setattr(made, "PixelData", made.PixelData[:999] + b"\xff\xd9" + made.PixelData[1001:]))
    image = read_image(source(path))
    with pytest.raises(InputError, match=r"damaged|cannot be decoded"):
        image.read(image.grid.box)
    assert capfd.readouterr() == ("", "")


def test_a_header_that_itk_complains_of_is_refused_quietly(tmp_path, capfd):
    written = write("metaimage", segmentation(random_labels(), oblique()), tmp_path / "a").source
    written.path.write_bytes(written.path.read_bytes().replace(b"ElementType", b"ElementTape"))
    with pytest.raises(InputError, match="cannot be read as metaimage"):
        read_segmentation(written)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["nifti", "nrrd", "seg-nrrd", "metaimage", "tiff", "dicom-seg"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
def test_a_write_that_runs_out_of_room_fails(tmp_path, name, share):
    resource = pytest.importorskip("resource")
    content = segmentation(random_labels((9, 40, 50)), oblique((9, 40, 50)))
    size = write(name, content, tmp_path / "whole").source.path.stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), limits[1]))
        try:
            write(name, content, tmp_path / "cut")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
