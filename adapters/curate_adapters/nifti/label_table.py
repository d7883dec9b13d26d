"""The names and colours that TotalSegmentator and Connectome Workbench keep in a header extension."""

from collections.abc import Collection
from xml.etree import ElementTree

from curate.grid import triple
from curate.model import Structure

_START, _END = b"<LabelTable>", b"</LabelTable>"


def structures(extensions: bytes, drawn: Collection[int]) -> dict[int, Structure]:
    """Return the table's structures by value, for a file that holds the values `drawn`."""
    table, end, _ = extensions.partition(_START)[2].partition(_END)
    if not end:
        return {}
    found = {}
    for label in ElementTree.fromstring(_START + table + _END).iter("Label"):
        if value := int(label.attrib["Key"]):
            colour = triple(round(255 * float(label.attrib[part])) for part in ("Red", "Green", "Blue"))
            found[value] = Structure((label.text or "").strip(), value, colour)
    # A script that saves one organ as 0 and 1 often copies the header, and with it the name of another organ.
    return {} if set(drawn) in ({1}, {255}) and len(found) > 1 else found
