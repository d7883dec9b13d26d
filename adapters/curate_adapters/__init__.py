"""The formats that come with curate. An adapter's module is imported only when a file needs it."""

from dataclasses import replace

from curate.formats import Format


def _format(name: str, module: str, suffixes: str, can: str, headers: tuple[str, ...] = ()) -> Format:
    """Return a format of this package, whose suffixes and abilities are given as words between spaces."""
    return Format(name, f"{__name__}.{module}", tuple(suffixes.split()), frozenset(can.split()), headers)


_VOLUME = "read write read_image write_image fraction"

DICOM = replace(
    _format("dicom", "dicom.series", ".dcm .dicom .ima", "read_image write_image discover series upright"),
    substitute="dicom-seg",
)
DICOM_SEG = replace(_format("dicom-seg", "dicom.seg", ".seg.dcm", "read write overlap fraction"), follows=("rtstruct",))
RTSTRUCT = replace(
    _format("rtstruct", "dicom.rtstruct", ".rtstruct.dcm", "read write overlap"),
    substitute="dicom-seg",
    follows=("dicom-seg",),
)
NIFTI = _format("nifti", "nifti", ".nii.gz .nii", f"{_VOLUME} has_channels")
NRRD = _format("nrrd", "itk.nrrd", ".nrrd .nhdr", f"{_VOLUME} has_channels", (".nhdr",))
SEG_NRRD = _format("seg-nrrd", "itk.seg_nrrd", ".seg.nrrd", "read write overlap")
METAIMAGE = _format("metaimage", "itk.metaimage", ".mha .mhd", f"{_VOLUME} has_channels", (".mhd",))
PNG = _format("png", "pictures.png", ".png", f"{_VOLUME} settle stack")
TIFF = _format("tiff", "pictures.tiff", ".tif .tiff", f"{_VOLUME} has_channels settle stack")
ANALYZE = _format("analyze", "nifti", ".hdr", "read read_image", (".hdr",))
MGH = _format("mgh", "nifti", ".mgz .mgh", "read read_image")
GIPL = _format("gipl", "itk.gipl", ".gipl .gipl.gz", "read read_image")
BMP = replace(_format("bmp", "pictures.png", ".bmp", "read read_image settle stack"), substitute="png")
GIF = replace(_format("gif", "pictures.png", ".gif", "read read_image settle stack"), substitute="png")
JPEG = _format("jpeg", "pictures.png", ".jpg .jpeg", "read_image stack")
DRISHTI = _format("drishti", "drishti", "", "read write discover fraction")
