"""Image series, and the search for DICOM files. Every ingest may search, so pydicom is imported only on a find."""

from collections.abc import Sequence
from pathlib import Path

from curate.formats import Discovery, Source
from curate.model import Image
from curate.tasks import Mapper
from curate_adapters.dicom.signature import may_be_dicom


def read_image(source: Source) -> Image:
    from curate_adapters.dicom import stack

    return stack.read_image(source)


def write_image(image: Image, stem: Path) -> Source:
    from curate_adapters.dicom import image_writing

    return image_writing.write_image(image, stem)


def discover(root: Path, files: Sequence[Path], run: Mapper) -> Discovery:
    if not any(map(may_be_dicom, files)):
        return Discovery()
    from curate_adapters.dicom import discovery

    return discovery.discover(root, files, run)
