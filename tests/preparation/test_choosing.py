"""Roles from headers alone. The series here have positions, but no files."""

import datetime
import random

import pytest

from custom_components.preparation.choosing import choose
from custom_components.preparation.examinations import group_examinations
from custom_components.preparation.identities import Person
from custom_components.preparation.kinds import named_contrast, read_kind
from custom_components.preparation.series import Instance, Series

DAY = datetime.date(2024, 3, 5)
T1, MPRAGE = {"tr": 550, "te": 10}, {"tr": 1900, "te": 3, "ti": 900}
T2, FLAIR = {"tr": 4000, "te": 100}, {"tr": 9000, "te": 110, "ti": 2500}
AXIAL, CORONAL = (1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1)


def series(number, description, timing=(), step=5.0, span=150, plane=AXIAL, without=(), minute=None, **facts):
    axis = 2 if plane == AXIAL else 1
    positions = [tuple(step * index * (other == axis) for other in range(3)) for index in range(int(span / step))]
    instances = [Instance(None, index + 1, plane, (at,)) for index, at in enumerate(positions) if index not in without]
    started = datetime.datetime(2024, 3, 5, 9) + datetime.timedelta(minutes=5 * number if minute is None else minute)
    known = {"id": f"s-{number}", "uid": str(number), "study_uid": "1", "date": DAY, "started": started}
    known |= {"person": Person("P1", "Doe^Jo"), "number": number, **dict(timing), **facts}
    return Series(description=description, instances=instances, **known)


def protocol(**facts):
    named = [("AX T1", T1), ("AX T2", T2), ("AX FLAIR", FLAIR), ("AX T1 POST", T1)]
    return [series(number, *entry, **facts) for number, entry in zip((2, 4, 6, 10), named, strict=True)]


def roles(found, corrections=None, **options):
    choice = choose(found, corrections or {}, **options)
    assert choice.problems == []
    return {role: one.number for role, one in choice.chosen.items()}


USUAL = {"T1": 2, "T2": 4, "FLAIR": 6, "T1c": 10}
DISTRACTORS = {
    "localiser": series(1, "AAHead_Scout", {"tr": 3, "te": 1.4}, step=1.6),
    "nameless diffusion": series(11, "", {"tr": 5000, "te": 90}, step=1, technique={"EP"}),
    "ADC": series(11, "t2 map", T2, step=1, image_type={"DERIVED", "ADC"}),
    "perfusion": series(8, "ep2d_perf BOLUS", {"tr": 2000, "te": 45}, agent=True),
    "subtraction by name": series(12, "AX T1 POST_SUB", T1, step=1),
    "subtraction by type": series(12, "AX T1 POST", T1, step=1, image_type={"DERIVED", "SUBTRACTION"}),
    "unmarked copy": series(12, "AX T1 POST", T1, minute=50),
    "reformat": series(12, "T1 POST", T1, step=1, image_type={"DERIVED", "MPR"}),
    "other plane": series(12, "COR T1 POST", T1, plane=CORONAL),
    "unnamed T1 after the agent": series(12, "COR T1", T1, plane=CORONAL),
    "slab": series(12, "t2_space", T2, step=0.6, span=40),
    "T2*": series(12, "AX T2 GRE", {"tr": 700, "te": 20}, step=1, technique={"GR"}),
    "proton density": series(12, "AX DUAL", {"tr": 3000, "te": 14}, step=1),
    "STIR": series(12, "t2_tirm", {"tr": 4000, "te": 60, "ti": 160}, step=1),
    "spine": series(12, "AX T2", T2, step=3, body_part="CSPINE"),
    "CT": series(12, "T1", step=1, modality="CT"),
    "aborted first try": series(3, "AX T2", T2, span=90),
}


@pytest.mark.parametrize("extra", DISTRACTORS.values(), ids=DISTRACTORS)
def test_another_series_takes_no_role(extra):
    assert roles([*protocol(), extra]) == USUAL


def test_the_order_of_the_files_does_not_matter():
    found = [*protocol(), *DISTRACTORS.values()]
    for seed in range(5):
        assert roles(random.Random(seed).sample(found, len(found))) == USUAL


def test_a_repeat_and_thinner_slices_win_and_the_loser_says_why():
    found = [*protocol(), series(7, "AX FLAIR", FLAIR), series(9, "MPRAGE +C", MPRAGE, step=1)]
    assert roles(found) == USUAL | {"FLAIR": 7, "T1c": 9}
    reasons = choose(found, {}).reasons
    assert "was acquired later" in reasons[found[2]]
    assert "has thinner slices" in reasons[found[3]]


def test_a_series_with_gaps_gives_way_to_its_repeat_but_not_to_a_worse_one():
    assert roles([*protocol(), series(5, "AX T2", T2, without=[9])])["T2"] == 4
    assert roles([*protocol(), series(5, "T2 SPACE", T2, step=1, without=[9])])["T2"] == 5  # and so it is refused


@pytest.mark.parametrize(
    ("without", "fault"),
    [
        ([], None),
        ([7], "1 of its 30 slices is missing"),
        ([7, 8, 20], "3 of its 30"),
        (range(1, 30, 2), "14 of its 29"),
    ],
)
def test_missing_slices_are_counted(without, fault):
    gaps = series(1, "", without=without, declared_step=5).gaps()
    assert gaps is None if fault is None else gaps.startswith(fault)


@pytest.mark.parametrize(
    ("description", "timing", "kinds"),
    [
        ("AX T1 FLAIR", {"tr": 2000, "te": 24, "ti": 860}, {"T1"}),
        ("AX FLAIR", {"tr": 2000, "te": 24, "ti": 860}, {"T1"}),
        ("3D FLAIR", {"tr": 4800, "te": 300}, {"FLAIR"}),
        ("DynaSuite R.AXIALT2FLAIR", FLAIR, {"FLAIR"}),
        ("t2_tirm_tra_dark-fluid", {}, {"FLAIR"}),
        ("AX T2", FLAIR, {"T2", "FLAIR"}),
        ("T1 FA 12", {"tr": 8, "te": 3, "flip": 12}, {"T1"}),
        ("AXIAL 3D GAD", {"tr": 8, "te": 3}, {"T1"}),
        ("", {"tr": 6000, "te": 100}, {"T2", "FLAIR"}),
        ("", {"tr": 5, "te": 2, "flip": 60}, set()),
        ("", {}, {"T1", "T2", "FLAIR"}),
    ],
)
def test_names_and_parameters_together(description, timing, kinds):
    assert read_kind(series(1, description, timing)).kinds == kinds


@pytest.mark.parametrize(
    ("names", "state"),
    [
        (("T1 C+", "t1+gad", "T1 KM", "3D_T1_postcontrast", "t1_mpr_postGd", "T1W_CE", "T1 w/ contrast"), True),
        (("T1 PRE", "T1_precontrast", "T1 w/o contrast", "T1 nativ", "T1 C-", "T1 ohne KM", "T1 non-con"), False),
        (("T1 post-op", "T1 preop", "T1 posterior fossa", "BRAIN W/WO CONTRAST T1", "COR T1 SPACE"), None),
    ],
)
def test_words_for_the_contrast_agent(names, state):
    assert {name: named_contrast(name) for name in names} == dict.fromkeys(names, state)


def test_without_names_the_parameters_and_the_agent_decide():
    found = [series(2, "", T1), series(4, "", T2), series(6, "", FLAIR, agent=True), series(10, "", T1, agent=True)]
    assert roles(found) == USUAL
    assert choose(found, {}).contrast == "headers"


@pytest.mark.parametrize("agent", [False, True])
def test_the_order_in_time_only_suggests_the_t1c(agent):
    found = [series(2, "T1", T1, agent=agent, minute=50), series(10, "T1", T1, agent=agent, minute=10)]
    assert roles(found) == {"T1": 10, "T1c": 2}
    assert choose(found, {}).contrast == "order"


def test_an_unnamed_t1_after_the_agent_is_never_the_plain_one():
    assert "T1" not in roles([series(9, "AX T1 POST", T1), series(10, "COR T1", T1)])


def test_the_images_settle_a_conflict_or_else_it_stays_in_doubt():
    found = protocol()
    found[2] = series(6, "AX T2", FLAIR)
    assert roles(found, look=lambda _: "FLAIR") == USUAL
    for shown in (None, "T1"):
        assert choose(found, {}, lambda _, shown=shown: shown).doubted == {found[2]}


def test_equal_series_without_an_order_stay_in_doubt():
    twins = [series(4, "T2", T2, started=None, id=name) for name in "ab"]
    assert choose(twins, {}).doubted == {*twins}


def test_the_user_overrules_everything():
    found = [*protocol(), series(12, "subtraction", T1)]
    assert roles(found, {"s-12": "T1c"}) == USUAL | {"T1c": 12}
    assert roles(found, {"s-2": "T1c", "s-10": "T1"}) == USUAL | {"T1": 10, "T1c": 2}
    assert "FLAIR" not in roles(found, {"s-6": "none"})
    assert "only one can have" in choose(found, {"s-4": "T2", "s-6": "T2"}).problems[0]


def sizes(found):
    return [len(examination) for examination in group_examinations(found)]


def test_examinations_are_told_apart_by_patient_date_and_sitting():
    scattered = protocol()
    for one in scattered:
        one.study_uid = f"own {one.number}"
    assert sizes(scattered) == [4]
    assert sizes([*scattered, *protocol(person=Person("P2", "Doe^Jo"))]) == [4, 4]
    assert sizes([*scattered, *protocol(person=Person("P1", "Roe^Al"))]) == [4, 4]
    assert sizes([*scattered, *protocol(date=datetime.date(2024, 6, 1))]) == [4, 4]
    assert sizes([*protocol(), *protocol(study_uid="2")]) == [4, 4]
    assert sizes([*protocol()[:2], *protocol(study_uid="2", minute=400)[2:]]) == [2, 2]


def test_anonymous_studies_are_never_joined():
    nobody = Person("Anonymous", "Anonymous")
    assert sizes([*protocol(person=nobody)[:2], *protocol(person=nobody, study_uid="2")[2:]]) == [2, 2]
