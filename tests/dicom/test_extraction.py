import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from custom_components.errors import CaseRefusedError
from custom_components.preparation.extraction import brain_mask
from custom_components.preparation.overview import overview
from custom_components.preparation.volume import Volume, rigid
from tests.series import head


def test_the_brain_of_a_turned_head_keeps_tumours_at_its_edge():
    t1c, brain = head(0).volume("T1c"), head(0).brain
    voxels, places = t1c.voxels.copy(), np.moveaxis(np.indices(brain.shape), 0, -1) * 2 + t1c.affine[:3, 3]
    tumours = [brain & (np.linalg.norm(places - centre, axis=-1) < 22) for centre in ((-58, 0, 15), (0, 45, 45))]
    voxels[tumours[0]], voxels[tumours[1]] = 850, 220
    mask = brain_mask(Volume(voxels, t1c.affine).moved(rigid((20, 0, 20))))
    assert all(mask[tumour].mean() > 0.99 for tumour in (brain, *tumours))
    assert not mask[ndimage.distance_transform_edt(~brain, 2) > 10].any()  # the scalp begins there


@pytest.mark.parametrize("kind", ["noise", "wrong voxel size", "slab"])
def test_what_is_no_whole_head_is_refused(kind):
    t1c = head(0).volume("T1c")
    volume = {
        "noise": t1c._replace(voxels=np.random.default_rng(0).random(t1c.voxels.shape)),
        "wrong voxel size": t1c.moved(np.diag([0.5, 0.5, 0.5, 1])),
        "slab": Volume(t1c.voxels[..., 80:95], t1c.affine),
    }[kind]
    with pytest.raises(CaseRefusedError, match="brain extraction failed on T1c"):
        brain_mask(volume, name="T1c")


def test_the_picture_shows_nothing_far_from_the_brain():
    t1c, brain = head(0).volume("T1c"), Volume(head(0).brain, head(0).affine).cropped(head(0).brain)
    far = ndimage.distance_transform_edt(~head(0).brain, 2) > 12
    one, other = (overview({"T1c": t1c._replace(voxels=t1c.voxels * part)}, "T1c", brain) for part in (1, ~far))
    assert one == other and np.asarray(Image.open(io.BytesIO(one))).mean() > 30
