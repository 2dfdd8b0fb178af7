"""One vocabulary serves segments, a network's outputs and dataset.json."""

import json
from pathlib import Path

import pytest
from torch import nn

from custom_components.annotation.slicer import level_named
from custom_components.cases.description import Description
from custom_components.errors import CaseRefusedError
from custom_components.networks import WrappedNetwork
from custom_components.regions import SEQUENCES, meaning_of

NAMES = {
    "ET": "Enhancing core; enhancing_tumour; GD-enhancing tumor; ET; ContrastEnhancing; enhancing tumor core; CE",
    "non-enhancing core": "unenhancing tumour; Non-enhancing tumor core; nonenhancing; NCR/NET; NETC; Nekrose; nCET; "
    "necrotic and non-enhancing tumor core; not enhancing; non contrast enhancing tumour; necrotic_core; un-enhanced",
    "oedema": "Surrounding non-enhancing FLAIR hyperintensity; SNFH; peritumoral edema; Ödem; ED; "
    "non-enhancing oedema; peritumoral edematous/invaded tissue",
    "TC": "Tumor core; TC; tumourcore; core",
    "WT": "Whole tumor; WT; whole_tumour; WholeTumor",
    "background": "Background; Clear Label",
    None: "tumour; lesion; Segment_1; enhancing + necrosis; oedema and core; no oedema; resection cavity; whole brain; "
    "enhancing or not; core without enhancement and oedema; enhancing vessels; surrounding non-enhancing; score",
}


@pytest.mark.parametrize("meaning", NAMES)
def test_meanings(meaning):
    names = NAMES[meaning].split("; ")
    assert {name: meaning_of(name) for name in names} == dict.fromkeys(names, meaning)


def test_every_reader_agrees(tmp_path):
    names = ["background", "unenhancing tumour", "Surrounding non-enhancing FLAIR hyperintensity", "Enhancing core"]
    assert [level_named(name, "brats2023", Path()) for name in names] == [0, 2, 1, 3]
    assert WrappedNetwork(nn.Identity(), SEQUENCES, names).outputs.order == [0, 2, 1, 3]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names))}))
    assert Description(tmp_path).label_scheme() == "brats2023"
    with pytest.raises(CaseRefusedError, match="'enhancing and necrosis'"):
        level_named("enhancing and necrosis", "brats2023", Path())
