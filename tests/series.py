"""Phantom DICOM series with a mask on their own voxels."""

import copy
import functools
import io
from typing import NamedTuple

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from custom_components.preparation.heads import acquire, make_head, write_series
from custom_components.preparation.seg_reading import quietly
from custom_components.preparation.seg_writing import Origin, dicom_results
from custom_components.preparation.volume import Volume

head = functools.cache(make_head)

GEOMETRIES = {
    "axial": {},
    "oblique": {"tilt": (17, -9, 25)},
    "sagittal": {"plane": "sagittal"},
    "oblique coronal, multi-frame": {"plane": "coronal", "tilt": (-12, 5, 8), "multiframe": True},
}


class Series(NamedTuple):
    paths: list
    headers: list
    levels: Volume

    def results(self, levels=None, **origin):
        """The SEG's and the SR's bytes."""
        levels = self.levels if levels is None else Volume(levels, self.levels.affine)
        return dicom_results(levels, self.headers, Origin("model-1", **origin))


def series(folder, plane="axial", tilt=(0, 0, 0), voxel=(3.5, 4.5, 5), **tags):
    """Its rows and columns are odd in number, so that the bits of a SEG's frames do not end with a byte."""
    made = head(0, 4.0)
    with quietly():
        paths = write_series(folder, made, "T1c", plane=plane, tilt=tilt, voxel=voxel, **tags)
        headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
    levels = Volume(made.levels, made.affine).nearest(acquire(made.volume("T1c"), plane, tilt, voxel).grid)
    levels.voxels[3:6, 4:6, 2] = 1  # a second lesion, beyond some empty slices
    assert set(np.unique(levels.voxels)) == {0, 1, 2, 3}
    return Series(paths, headers, levels)


def parsed(content):
    return pydicom.dcmread(io.BytesIO(content))


def volumes_in(sr):
    """Millilitres by the name of each group of measurements."""
    (measurements,) = (one for one in sr.ContentSequence if one.ConceptNameCodeSequence[0].CodeValue == "126010")
    found = {}
    for group in measurements.ContentSequence:
        name = next(one.TextValue for one in group.ContentSequence if one.ValueType == "TEXT")
        (value,) = (one.MeasuredValueSequence[0] for one in group.ContentSequence if one.ValueType == "NUM")
        assert value.MeasurementUnitsCodeSequence[0].CodeValue == "mL"
        found[name] = float(value.NumericValue)
    return found


def foreign(headers, masks, kind="BINARY"):
    """Another tool's SEG, with a segment for each name in ``masks``, which are (columns, rows, slices)."""
    segments = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(masks, start=1)
    ]
    pixels = np.stack([mask.T for mask in masks.values()], axis=-1)
    uids = hd.UID(), 1, hd.UID(), 1
    return hd.seg.Segmentation(copy.deepcopy(headers), pixels, kind, segments, *uids, "Other", "Tool", "1", "1")
