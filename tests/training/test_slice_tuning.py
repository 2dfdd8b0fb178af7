from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.transforms import Compose, Orientationd

from custom_components.cases import find_cases, read_label, read_scan
from custom_components.errors import InputError
from custom_components.training import AnnotatedImage, learn_annotations, place_annotations
from custom_components.training.hold_out import choose_held_out
from custom_components.training.patches import ADJACENT
from custom_components.training.patches import ANNOTATED as KNOWN
from custom_components.training.slice_tuning import to_example
from custom_components.transforms import Grid
from custom_components.transforms.foreign_grid import ForeignGrid
from tests.support import write_case
from tests.training.toy import FAINT, VOXEL_MM, Counted, Interruption, case, mean_dice, trained

CASES = [case(seed, FAINT) for seed in range(12)]


def annotate(image, levels, elsewhere=0):
    """The slice with the most tumour."""
    known = torch.zeros_like(levels, dtype=torch.bool)
    known[..., levels.sum(dim=(0, 1)).argmax()] = True
    return AnnotatedImage(image, torch.where(known, levels, elsewhere), known)


ANNOTATED = [annotate(*pair) for pair in CASES]


def learn(annotated, others=(), **settings):
    return learn_annotations(
        trained(), annotated, others, VOXEL_MM, **{"max_iterations": 30, "learning_rate": 0.03} | settings
    )


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, check_stride=False)


@pytest.mark.parametrize(
    ("grid", "axis", "layers"),
    [
        (Grid([16] * 3, [4] * 3), 2, {1}),
        (Grid([16] * 3, [2] * 3), 2, {2}),
        (Grid([16] * 3, [6] * 3), 2, {1, 2}),
        (ForeignGrid(Compose([Orientationd("image", "ILP", labels=None)]), [0, 1, 2, 3]), 0, {1}),
    ],
)
@pytest.mark.parametrize("upside_down", [False, True])
def test_an_annotated_slice_lands_on_its_anatomy(tmp_path, grid, axis, layers, upside_down):
    write_case(tmp_path / "case", edit=lambda file: file.as_reoriented([[0, 1], [1, 1], [2, -1 if upside_down else 1]]))
    (found,) = find_cases(tmp_path)
    scan = read_scan(found)
    truth = read_label(found, scan.geometry)
    row = int(truth.sum(axis=(0, 1)).argmax())
    image, placement = grid(scan)
    outside = scan.geometry.axial_index(0)
    planes = {scan.geometry.axial_index(row): truth[..., row], outside: truth[..., row]}
    _, levels, known = place_annotations(image, scan, placement, planes)
    assert len(known.nonzero()[:, axis].unique()) in layers
    covered = placement.back(known[None].float())[0]
    assert covered.sum(dim=(0, 1))[row - scan.box[2].start] == covered.sum(dim=(0, 1)).max()
    back = (placement.back(levels[None].float())[0] / covered.clamp(min=1e-6))[..., row - scan.box[2].start]
    wanted = truth[scan.box[:2]][..., row]
    assert (back.round().numpy() == wanted)[wanted > 0].mean() > (0.55 if 2 in layers and 1 in layers else 0.99)


@pytest.mark.parametrize("axis", [0, 2])
def test_on_a_fine_grid_a_slice_labels_its_neighbours(axis):
    levels = torch.tensor([3, 0, 0, 0, 1, 2, 0, 0]).byte().view(8, 1, 1).expand(8, 9, 9).movedim(0, axis)
    annotated = AnnotatedImage(torch.ones(4, *levels.shape), levels, levels > 0)
    _, targets, trust = (part.movedim(axis + 1, 1)[:, :, 0, 0] for part in to_example(annotated, voxel_mm=1))
    assert targets.sum(dim=0).tolist() == [3, 3, 0, 1, 1, 2, 2, 0]
    assert trust[0].tolist() == [KNOWN, ADJACENT, 0, ADJACENT, KNOWN, KNOWN, ADJACENT, 0]
    assert torch.equal(to_example(annotated, voxel_mm=2).trust[0] > 0, annotated.known)


def test_one_slice_a_case_helps_and_the_verdict_says_so():
    network, (weights, verdict, _) = trained(), learn(ANNOTATED, max_iterations=60)
    before = mean_dice(network, CASES)
    network.load_state_dict(weights)
    assert mean_dice(network, CASES) > before + 0.03
    assert (verdict.annotated, verdict.held_out, verdict.use_after) == (12, 4, True)
    assert verdict.after > verdict.before


def test_labels_count_only_where_they_are_known():
    assert_same(learn(ANNOTATED).weights, learn([annotate(*pair, elsewhere=3) for pair in CASES]).weights)


def test_held_out_slices_are_scored_before_they_are_trained_on_and_then_used():
    held_out, runs = choose_held_out(range(6), seed=0), []
    blanked = [one._replace(levels=one.levels * (row not in held_out)) for row, one in enumerate(ANNOTATED[:6])]

    def attach(engine):
        def record():
            runs[-1].append(
                (bool(engine.hold_out.after), sum(part.sum().item() for part in engine.network.parameters()))
            )

        runs.append([])
        engine.add_event_handler(Events.ITERATION_COMPLETED, record)

    for annotated in (ANNOTATED[:6], blanked):
        learn(annotated, handlers=[SimpleNamespace(attach=attach)])
    scored = [done for done, _ in runs[0]].index(True)
    assert runs[0][: scored + 1] == runs[1][: scored + 1]
    assert runs[0][-1] != runs[1][-1]


@pytest.mark.parametrize(("count", "wrecked_at"), [(1, 99), (4, 99), (12, 2), (12, 29)])
def test_too_few_cases_or_a_wrecked_model_keep_the_weights_before(count, wrecked_at):
    def wreck(engine):
        list(engine.network.parameters())[-1].data.fill_(torch.nan)

    def attach(engine):
        engine.add_event_handler(Events.ITERATION_COMPLETED(once=wrecked_at), wreck)

    weights, verdict, _ = learn(ANNOTATED[:count], handlers=[SimpleNamespace(attach=attach)])
    assert not verdict.use_after
    assert "the model before it makes the final masks" in verdict.sentence
    assert_same(weights, trained().state_dict())


def test_only_a_sample_of_the_other_cases_is_read():
    others = Counted([CASES[-1][0]] * 600)
    assert learn([*ANNOTATED[:2], None], others, max_iterations=4).verdict.annotated == 2
    assert others.reads == 4


def test_a_run_resumed_after_scoring_is_identical():
    others, handler = [CASES[0][0]], Interruption(epoch=2)
    with pytest.raises(KeyboardInterrupt):
        learn(ANNOTATED, others, max_iterations=39, handlers=[handler])
    resumed, whole = (learn(ANNOTATED, others, max_iterations=39, handlers=added) for added in ([handler], []))
    assert handler.iterations == list(np.arange(1, 40))
    assert resumed.verdict == whole.verdict
    assert whole.verdict.use_after
    assert_same(resumed.weights, whole.weights)


def test_nothing_annotated_is_an_error():
    with pytest.raises(InputError, match="no annotated slice"):
        learn([None, ANNOTATED[0]._replace(known=torch.zeros_like(ANNOTATED[0].known))])
