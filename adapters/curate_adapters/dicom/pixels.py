"""Decoding single frames, without parsing a header again or reading the other frames."""

import io
import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder

from curate.errors import InputError
from curate.grid import Array
from curate_adapters.dicom.parsing import CUT_OFF, ascii_text, number
from curate_adapters.files import capture_native_stderr

MAX_FRAME_PIXELS = 2**28

_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_OPTIONS = {
    "Rows": "rows",
    "Columns": "columns",
    "SamplesPerPixel": "samples_per_pixel",
    "BitsAllocated": "bits_allocated",
    "BitsStored": "bits_stored",
    "PixelRepresentation": "pixel_representation",
    "PlanarConfiguration": "planar_configuration",
}
PIXEL_KEYWORDS = (*_OPTIONS, "PhotometricInterpretation", "NumberOfFrames")
# pydicom would try GDCM first, which prints about damaged pixels and can abort the process.
_DECODERS = {uid.JPEGBaseline8Bit: "pillow", **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg")}
_ELEMENTS = {0x10: "PixelData", 0x08: "FloatPixelData", 0x09: "DoubleFloatPixelData"}


@dataclass(frozen=True, eq=False)
class Pixels:
    """Where a file's pixels are, and how they are encoded."""

    path: Path
    syntax: uid.UID
    implicit: bool
    offset: int
    """The pixel data element starts at this byte."""
    options: dict[str, Any]
    """These describe the pixels, under the names that pydicom's decoders use."""

    @staticmethod
    def of(path: Path, dataset: Dataset, offset: int) -> Pixels:
        """Describe the pixels of a parsed file, which start at `offset`."""
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        unstated = uid.ImplicitVRLittleEndian if implicit else explicit
        options: dict[str, Any] = {"samples_per_pixel": 1, "pixel_representation": 0}
        for keyword, name in _OPTIONS.items():
            element = dataset.get_item(keyword)
            if element is not None and element.value:
                options[name] = int.from_bytes(element.value[:2], "little" if little else "big")
        if not options.keys() >= {"rows", "columns", "bits_allocated"}:
            raise InputError("it does not say how large its pixels are. Export it again.")
        options.setdefault("bits_stored", options["bits_allocated"])
        options["photometric_interpretation"] = ascii_text(dataset, "PhotometricInterpretation") or "MONOCHROME2"
        options["number_of_frames"] = int(number(dataset, "NumberOfFrames", 1))
        syntax = uid.UID(ascii_text(dataset.file_meta, "TransferSyntaxUID") or unstated)
        return Pixels(path, syntax, bool(implicit), offset, options)

    @property
    def shape(self) -> tuple[int, int]:
        return self.options["rows"], self.options["columns"]

    @property
    def count(self) -> int:
        return int(self.options["number_of_frames"])

    def check(self) -> None:
        """Refuse a file that cannot hold what it claims, before any memory is spent on it."""
        samples = math.prod(self.shape) * self.options["samples_per_pixel"]
        if samples > MAX_FRAME_PIXELS:
            raise InputError(f"it claims {samples:,} values a frame; the limit is {MAX_FRAME_PIXELS:,}. Crop it.")
        room = self.path.stat().st_size - self.offset - (8 if self.implicit else 12)
        if self._is_native and not self.syntax.is_deflated:
            if self.options["photometric_interpretation"] == "YBR_FULL_422":
                samples = samples * 2 // 3  # Two pixels share their two colour samples.
            if room * 8 < self.count * self.options["bits_allocated"] * samples:
                raise InputError("it is cut off, or holds fewer pixels than its header claims. Export it again.")

    def frames(self, indices: Sequence[int]) -> Iterator[Array]:
        """Yield the stored values of these frames, as (row, column) or (row, column, RGB)."""
        is_bit_runs = self.syntax == uid.RLELossless and self.options["bits_stored"] == 1
        stream, keyword, vr = self._open()
        with stream:
            if self.options["bits_allocated"] == 1 and self._is_native:
                yield from self._bit_frames(stream, indices, swapped=vr == "OW" and not self.syntax.is_little_endian)
            elif self.syntax == _DEFLATED_FRAMES or is_bit_runs:
                yield from self._packed_frames(stream, indices)
            else:
                yield from self._decoded_frames(stream, indices, pixel_keyword=keyword, pixel_vr=vr)

    @property
    def _is_native(self) -> bool:
        """Whether frames are stored one after another, and not compressed each by itself."""
        return self.syntax.is_transfer_syntax and not self.syntax.is_encapsulated

    def _open(self) -> tuple[BinaryIO, str, str]:
        """Return a stream at the first pixel, and the keyword and value representation of the element."""
        if self._is_native and self.syntax.is_deflated:
            return io.BytesIO(dcmread(self.path).PixelData), "PixelData", "OW"
        stream = self.path.open("rb")
        stream.seek(self.offset)
        start = stream.read(8 if self.implicit else 12)
        if len(start) < 8:
            stream.close()
            raise InputError(CUT_OFF)
        # The low byte of the tag's element number comes first or second, according to the byte order.
        return stream, _ELEMENTS[start[2] or start[3]], "OW" if self.implicit else start[4:6].decode()

    def _bit_frames(self, stream: BinaryIO, indices: Sequence[int], swapped: bool) -> Iterator[Array]:
        """Yield frames of one bit a pixel. They form one stream of bits, so a frame may start within a byte."""
        start, size = stream.tell(), math.prod(self.shape)
        for index in indices:
            word, skipped = divmod(index * size, 16)
            stream.seek(start + 2 * word)
            data = np.frombuffer(stream.read((skipped + size + 15) // 16 * 2), np.uint8)
            if 8 * data.size < skipped + size:
                raise InputError(CUT_OFF)
            bits = np.unpackbits(data.reshape(-1, 2)[:, ::-1] if swapped else data, bitorder="little")
            yield bits[skipped : skipped + size].reshape(self.shape)

    def _packed_frames(self, stream: BinaryIO, indices: Sequence[int]) -> Iterator[Array]:
        """Yield deflated frames, and run-length frames of one bit a pixel, which pydicom does not decode."""
        size, depth = math.prod(self.shape), self.options["bits_allocated"]
        frames = list(itertools.islice(generate_frames(stream, number_of_frames=self.count), max(indices) + 1))
        for index in indices:
            if self.syntax == uid.RLELossless:
                data = _unpack_runs(frames[index][struct.unpack_from("<I", frames[index], 4)[0] :], size)
            else:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(frames[index], (size * depth + 7) // 8)
            values = np.frombuffer(data, f"<{'ui'[self.options['pixel_representation']]}{max(depth // 8, 1)}")
            # Writers disagree on whether run lengths count pixels or bytes of eight pixels.
            if values.size < size:
                values = np.unpackbits(values, bitorder="little")
            yield values[:size].reshape(self.shape)

    def _decoded_frames(self, stream: BinaryIO, indices: Sequence[int], **element: Any) -> Iterator[Array]:
        """Yield the frames that pydicom decodes."""
        try:
            decoder = get_decoder(self.syntax)
        except NotImplementedError:
            raise InputError(f"its compression ({self.syntax.name}) cannot be decoded. Save it uncompressed.") from None
        # pydicom finds a compressed frame by walking from the first, so a whole file is better read in one pass.
        chosen = None if list(indices) == list(range(self.count)) else indices
        plugin = _DECODERS.get(self.syntax, "")
        frames = decoder.iter_array(stream, indices=chosen, decoding_plugin=plugin, **self.options, **element)
        try:
            for _ in indices:
                with nullcontext() if self._is_native else capture_native_stderr():
                    frame = next(frames)[0]
                yield frame
        except (RuntimeError, StopIteration) as error:
            raise InputError(
                f"its pixels ({self.syntax.name}) cannot be decoded. Copy it again, or export it uncompressed."
            ) from error


def _unpack_runs(data: bytes, limit: int) -> bytes:
    """Return about `limit` bytes decoded from PackBits, as PS3.5 G.3.2 describes it."""
    result, offset = bytearray(), 0
    while offset < len(data) - 1 and len(result) < limit:
        control = data[offset]
        if control < 128:
            result += data[offset + 1 : offset + control + 2]
            offset += control + 2
        elif control > 128:
            result += data[offset + 1 : offset + 2] * (257 - control)
            offset += 2
        else:
            offset += 1
    return bytes(result)
