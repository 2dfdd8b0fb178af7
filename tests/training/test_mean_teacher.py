import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ignite.engine import Events

from custom_components.training import ClassLoss, MeanTeacher, RegionLoss
from custom_components.training.mean_teacher import confident_cross_entropy, ramp
from custom_components.training.slice_views import cutmix, cutmix_boxes, random_affine, strong_view


def test_the_papers_schedule():
    assert [ramp(iteration, 200) for iteration in (1, 200, 201, 300, 400, 9000)] == [0, 0, 0.5025, 0.75, 1, 1]


def test_only_confident_pixels_count():
    teacher = torch.tensor([[0.96, 0.04], [0.1, 0.9], [0.0, 1.0]])
    logits = torch.tensor([[0.0, 0], [9, 0], [math.log(3), 0]])
    assert confident_cross_entropy(logits, teacher, 0.95).item() == pytest.approx((math.log(2) + math.log(4)) / 2)
    assert confident_cross_entropy(logits[1:2], teacher[1:2], 0.95).item() == 0


def test_supervised_losses_by_hand():
    levels = torch.tensor([0, 1, 2, 3], dtype=torch.uint8).view(1, 1, 2, 2)
    assert ClassLoss()(torch.zeros(1, 4, 2, 2), levels).item() == pytest.approx(math.log(4) + 0.75, abs=1e-4)
    dice = np.mean([size / (2 + size) for size in (1, 2, 3)])
    assert RegionLoss(smooth=0)(torch.zeros(1, 3, 2, 2), levels).item() == pytest.approx(math.log(2) + 1 - dice)
    perfect = 40.0 * torch.cat([levels >= level for level in (3, 2, 1)], dim=1) - 20
    assert RegionLoss()(perfect, levels).item() == pytest.approx(0, abs=1e-6)


def test_cutmix_takes_one_large_box_from_the_neighbour():
    boxes = cutmix_boxes(50, (12, 20), np.random.default_rng(0))
    rows, columns = boxes.any(dim=3).sum(dim=2)[:, 0], boxes.any(dim=2).sum(dim=2)[:, 0]
    assert torch.equal(boxes.sum(dim=(1, 2, 3)), rows * columns)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (6, 12, 10, 20)
    mixed = cutmix(torch.arange(50.0).view(-1, 1, 1, 1).expand(50, 4, 12, 20), boxes)
    assert torch.equal(mixed[7, 2], 7 - boxes[7, 0].float())


def test_views_keep_labels_in_place():
    levels = torch.zeros(6, 1, 32, 40, dtype=torch.uint8)
    levels[..., 6:14, 10:24] = 2
    images = (1.0 + levels).expand(6, 4, 32, 40)
    turned, turned_levels = random_affine(images, levels, np.random.default_rng(0))
    assert not torch.equal(turned_levels, levels)
    assert torch.equal(turned[:, :1] > 2, turned_levels == 2)
    outlined = images * levels
    assert torch.equal(strong_view(outlined, 2, np.random.default_rng(0)) != 0, outlined != 0)


def engine(unlabelled_seed=0, **settings):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(4, 4, 1)
    images = torch.randn(5, 4, 8, 8)
    unlabelled = torch.randn(9, 4, 8, 8, generator=torch.Generator().manual_seed(unlabelled_seed)).half().unbind()
    slices = SimpleNamespace(images=images, levels=images.argmax(dim=1, keepdim=True).byte(), unlabelled=unlabelled)
    slices.cases, slices.seed = list("aabcd"), 0
    optimizer = torch.optim.SGD(network.parameters(), 0.3)
    return MeanTeacher(torch.device("cpu"), network, optimizer, slices, 12, 2, confidence=0.5, amp=False, **settings)


def test_the_teacher_starts_as_the_student_and_averages_it():
    trainer, students = engine(ema_decay=0.9), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: students.append(copy.deepcopy(trainer.network)))
    trainer.run()
    expected = students[3].weight
    for student in students[4:]:
        expected = 0.9 * expected + 0.1 * student.weight
    assert len(students) == 12
    torch.testing.assert_close(trainer.teacher.weight, expected)


@pytest.mark.parametrize("weight", [0, 1])
def test_unlabelled_slices_matter_only_with_a_weight(weight):
    results = []
    for seed in (1, 2):
        (trainer := engine(seed, unsupervised_weight=weight)).run()
        results.append(trainer.network.weight)
    assert torch.equal(*results) == (weight == 0)


def test_held_out_cases_judge_the_student_before_they_train_it():
    trainers = [engine(hold_out=True) for _ in range(2)]
    held_out = np.isin(trainers[0].slices.cases, trainers[0].held_out)
    trainers[1].slices.levels[held_out] = 0
    weights = [[], []]
    for trainer, seen in zip(trainers, weights, strict=True):
        trainer.add_event_handler(
            Events.ITERATION_COMPLETED, lambda own, seen=seen: seen.append(own.network.weight.sum().item())
        )
        torch.manual_seed(0)
        trainer.run()
    assert [one == other for one, other in zip(*weights, strict=True)].index(False) == trainers[0].hold_out.until
    final, verdict = trainers[0].result()
    assert (verdict.annotated, verdict.held_out, verdict.use_after) == (4, 2, False)
    assert verdict.after > verdict.before
    assert torch.equal(final["weight"], engine().network.weight)
