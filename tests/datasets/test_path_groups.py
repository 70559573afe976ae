"""The keys in pictures' paths: those that name a subject become groups, and no others do."""

import hashlib
import uuid
from random import Random

import pytest

import sightsmith
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import connected_components
from sightsmith.datasets.grouping.path_groups import find_path_groups

CLASSES = ("benign", "malignant")
NAMES = "ann bob cyd dee eve fay gus hal ida joe kim lou max ned oda pam quy rex sue tom".split()  # noqa: SIM905


def examples_of(pattern, subjects=20, shots=6, numeric=False, mixed=False, root="data/"):
    """Give each subject its shots. {s} numbers all subjects, {r} those of a class, {t} the shots and {n} the files."""
    random = Random(0)
    examples = []
    for subject in range(subjects):
        for shot in range(shots):
            number = subject * shots + shot
            label = random.choice(CLASSES) if mixed else CLASSES[subject % 2]
            name = pattern.format(
                k=label,
                s=subject,
                r=subject // 2,
                t=shot,
                n=number,
                a="abcdefghijklmnopqrstuvwxyz"[shot % 26],
                name=NAMES[subject % 20],
                age=20 + subject,
                year=2022 + shot % 3,
                change=("", "flip_", "rotated_90_", "dark_", "blur_", "zoom_")[shot % 6],
                hash=hashlib.md5(b"%d" % number).hexdigest(),
                uuid=uuid.UUID(int=random.getrandbits(128)),
            )
            value = 20.0 + subject if numeric else None
            examples.append(Example(name, "value" if numeric else label, root + name, value=value))
    return examples


def groups_of(examples, pairs=(), will_split=True):
    found = find_path_groups(examples, list(pairs), will_split)
    return connected_components(len(examples), found.pairs), found


def subjects(count=20, shots=6):
    return [list(range(start, start + shots)) for start in range(0, count * shots, shots)]


@pytest.mark.parametrize(
    "pattern",
    [
        "{k}/patient_{s:02}/{t:03}.png",
        "{k}/{s}/{t}.png",
        "{k}/{name}/IMG_{t:04}.jpg",
        "{k}/SOB/subtype{k}/SOB_14-{s}AB/{t}0X/{n}.png",
        "{k}/2024/P{s}/{n}.png",
        "images/{hash}_case{s}_x.png",
        "C:\\scans\\A{s}\\{t}.png",
        "{k}/IMG_{s:04}_jpg.rf.{hash}.jpg",
        "{k}/P{s:02}_{t}.png",
        "{k}/P{s:02}T{t}.png",
        "{k}/{s:03}{a}.png",
        "{k}/{k}_{s}_{t}.png",
        "{k}/{name}_{t}.png",
        "{k}/IMG_{s} ({t}).jpg",
        "{k}/{change}IMG_{s}.jpg",
        "{k}/tile{t}_A{s}.png",
        "{k}/IMG_202401{s:02}_{n:06}.jpg",
    ],
)
def test_a_key_that_makes_many_small_groups_is_taken(pattern):
    groups, found = groups_of(examples_of(pattern))
    assert groups == subjects() and "--no-find-groups undoes" in found.notes[0] and not found.caveats


@pytest.mark.parametrize(
    "pattern",
    [
        "{k}.{n}.jpg",
        "{k}.{r}{t}.jpg",
        "{k}/IMG_{r:02}{t:02}.jpg",
        "{k}/2024/{n}.jpg",
        "{k}/{year}/IMG_{s:03}{t}.jpg",
        "{k}/{hash}.jpg",
        "{k}/{uuid}.jpg",
        "{k}/{n}_{hash}_m.jpg",
        "{k}/exp{t}_num_{n}.jpg",
        "{k}/n0144{k}_{n}.JPEG",
        "images_{t}/{n}.png",
        "train-{s}.parquet/{n}",
        "picture {n}",
    ],
)
def test_other_paths_give_no_groups(pattern):
    groups, found = groups_of(examples_of(pattern))
    assert len(groups) == 120 and not found.notes and not found.caveats


@pytest.mark.parametrize(
    "pattern",
    [
        "{k}/patient_{s}/{t}.png",
        "{k}/patient{r}_{t}.png",
        "{k}/{name}/{t}.png",
        "{k}/P{r}/{t}.png",
        "{k}/A{s}_tile{t}.png",
    ],
)
@pytest.mark.parametrize("count", [4, 6])
def test_too_few_groups_give_a_caveat(pattern, count):
    groups, found = groups_of(examples_of(pattern, count, shots=40))
    assert len(groups) == count * 40 and "too few groups" in found.caveats[0]


def test_few_named_subjects_are_taken_where_nothing_is_split():
    assert groups_of(examples_of("{k}/patient_{s}/{t}.png", 4), will_split=False)[0] == subjects(4)


def test_the_subject_is_told_from_the_number_of_the_shot():
    for pattern in ("{k}/A{s}_{t}.png", "{k}/{t}_A{s}.png"):
        assert groups_of(examples_of(pattern, 50, shots=40))[0] == subjects(50, 40)


@pytest.mark.parametrize("pattern", ["{k}/patient_{s}/{t}.png", "{k}/{s}/{t}.png", "{k}/A{s}_{t}.png"])
def test_a_subject_may_have_several_classes(pattern):
    assert groups_of(examples_of(pattern, mixed=True))[0] == subjects()


def test_numbers_may_start_anew_in_each_class():
    for pattern in ("{k}/{r}/{t}.png", "{k}/patient_{r}/{t}.png", "{k}/patient{r}_{t}.png"):
        groups, found = groups_of(examples_of(pattern, 12, shots=40))
        assert groups == subjects(12, 40) and not found.caveats
    # Nothing says whether number 3 of one class is number 3 of the other, so enough of them are kept together.
    assert groups_of(examples_of("{k}/{r}/{t}.png", 24))[0] == subjects(12, 12)


def test_measurements():
    for pattern in ("patient{s}/{t}.png", "images/A{s}_{t}.png"):
        assert groups_of(examples_of(pattern, numeric=True))[0] == subjects()
    for pattern in ("{age}/{n}.png", "{age}_{n}.png"):  # These only repeat the label.
        assert len(groups_of(examples_of(pattern, numeric=True))[0]) == 120


def test_names_of_several_kinds_and_lengths():
    examples = [
        Example(name := f"{label}/{photo}_jpg.rf.{copy}{index}{label}.jpg", label, name)
        for label in CLASSES
        for index, photo in enumerate([f"IMG_{label[0]}{n}" for n in range(6)] + [f"a-{n}-{label[0]}-x" for n in NAMES])
        for copy in "xyz"
    ]
    assert groups_of(examples)[0] == subjects(52, 3)


def test_one_class_may_be_augmented_and_another_may_lie_in_one_folder():
    plain = [Example(f"roses/2024/{n}.jpg", "roses", f"data/roses/2024/{n}.jpg") for n in range(500)]
    for pattern in ("{k}/A{s}_{t}.png", "{k}/A{s}/{t}.png"):
        groups, _ = groups_of(examples_of(pattern) + plain)
        assert groups[:20] == subjects() and len(groups) == 520


def test_a_key_that_cuts_across_the_objects_is_not_taken():
    examples = examples_of("{k}/view{t}_{hash}.png", subjects=10, shots=12)
    same_object = [(group[0], other) for group in subjects(10, 12) for other in group[1:]]
    assert not groups_of(examples, same_object)[1].pairs


def test_kinds_of_defect_are_no_groups():
    names = [f"{kind}/{n}.png" for kind in ("good", *NAMES) for n in range(8)]
    examples = [Example(name, "good" if "good" in name else "anomalous", name) for name in names]
    assert not groups_of(examples)[1].pairs


def test_splits_that_are_numbered_apart_are_not_joined():
    train = examples_of("{k}/patient_{s}/{t}.png", root="train/")
    assert groups_of(train + examples_of("{k}/patient_{s}/{t}.png", 4, root="val/"))[0] == subjects(24)
    assert len(groups_of(train + examples_of("{k}/patient_{s}/{t}b.png", 4, root="val/"))[0]) == 20


def test_the_videos_of_one_subject_are_joined():
    frames = [
        Example(name := f"{video.name} at {second} s", video.label, name, subject=video.name)
        for video in examples_of("{k}/A{s}/{t}.mp4", shots=2)
        for second in (0, 1.5, 3)
    ]
    assert groups_of(frames)[0] == subjects()


def test_data_says_what_it_took_and_how_to_undo_that(desk):
    for patient in range(12):
        desk.put(f"{{k}}/patient_{patient}/{{n}}.png", 3, [("cat", "dog", "fox")[patient % 3]])
    summary = desk.finds(groups=12, doubts=[])
    assert any("'patient 0'" in note and "--no-find-groups" in note for note in summary["layout"])
    desk.finds(groups=36, flags={"find_groups": False})
    desk.finds(groups=36, flags={"group_from": r"(\d+)\.png"})


def test_a_run_knows_its_patients_again_and_carries_the_caveat(desk, timm_model, tmp_path):
    for patient in range(12):
        desk.put(f"train/{{k}}/patient_{patient}/{{n}}.png", 3, [("cat", "dog")[patient % 2]])
    for patient in (0, 21):
        desk.put(f"test/{{k}}/patient{patient}_{{n}}.png", 2, [("cat", "dog")[patient % 2]])
    model = sightsmith.train(desk.folder, tmp_path / "run", **timm_model)
    score = sightsmith.evaluate(model, desk.folder / "test")
    assert (model.scores["held_out_groups"], model.scores["test_leaked"]) == (12, 2)
    assert (score["role"], score["groups"]) == ("met", 2)

    few = sightsmith.train(desk.folder / "train", ignore=["patient_[4-9]", "patient_1?"], **timm_model)
    assert "too few groups" in (few.folder / "report.html").read_text("utf-8")


def test_the_same_names_in_two_classes_are_other_subjects():
    assert groups_of(examples_of("{k}/{r}_{t}.png", 24))[0] == subjects(24)


def test_a_counter_that_two_batches_share_is_no_subject():
    assert not groups_of(examples_of("{k}/{year}_{r}.png", 200, shots=2))[1].pairs


@pytest.mark.parametrize("pattern", ["{k}/{change}copies/IMG_{s:04}.jpg", "{k}/{n:05}_cow{s}_{hash}.png"])
def test_a_whole_name_or_its_middle_is_the_group_only_if_it_goes_with_the_labels(pattern):
    assert groups_of(examples_of(pattern))[0] == subjects()
    _, found = groups_of(examples_of(pattern, mixed=True))
    assert not any("the name" in note for note in found.notes)
