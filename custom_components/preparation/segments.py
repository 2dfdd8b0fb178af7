"""What our DICOM objects say of themselves, and the standard codes for the parts of a tumour."""

import hashlib
import uuid
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID

PRODUCT = "brain-tumour-adaptation"


class Concept(NamedTuple):
    value: str
    scheme: str
    meaning: str


#: By level, which is also the segment's number.
SEGMENT_TYPES = {
    1: Concept("79654002", "SCT", "Edema"),
    2: Concept("6574001", "SCT", "Necrosis"),
    3: Concept("C113842", "NCIt", "Enhancing Lesion"),
}
ABNORMAL = Concept("49755003", "SCT", "Morphologically Abnormal Structure")
BRAIN = Concept("12738006", "SCT", "Brain")
NEOPLASM = Concept("108369006", "SCT", "Neoplasm")


def derived_uid(*parts: object) -> UID:
    """The same UID for the same ``parts``, under the root that DICOM keeps for 128-bit numbers."""
    number = hashlib.sha256(ascii((PRODUCT, *map(str, parts))).encode()).digest()[:16]
    return UID(f"2.25.{uuid.UUID(bytes=number, version=5).int}")


def content_uid(seg: Dataset) -> UID:
    """The instance UID that we give a SEG. Any edit of its pixels or its segments' names makes this another."""
    pixels = hashlib.sha256(np.packbits(seg.pixel_array).tobytes()).hexdigest()
    return derived_uid(seg.SeriesInstanceUID, pixels, *(one.SegmentLabel for one in seg.SegmentSequence))
