"""Registration and brain extraction on real scans.

python -m benchmarks.registration offsets CASES [--count 4] [--trials 2]
python -m benchmarks.registration apart LABELLED [--count 4] [--slice_mm 5]
python -m benchmarks.registration strangers CASES [--count 4]
python -m benchmarks.registration edges HEAD LABELLED [--count 4]

CASES are NIfTI, stripped or not. HEAD is one NIfTI case with the skull on. Every motion is 30° and 40 mm, in a random
direction.
"""

import itertools
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import fire
import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks.timing import BUNDLES
from custom_components.cases import Case, Source, find_cases, read_label, read_scan
from custom_components.cases.naming import SUFFIXES
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError
from custom_components.preparation.assembly import assemble
from custom_components.preparation.extraction import brain_mask
from custom_components.preparation.volume import Grid, Volume, rigid
from custom_components.tables import read_table
from custom_components.workflows.stages import run_stage

DEGREES, MM = 30, 40
#: Right, forwards and up: the convexity, the frontal and occipital poles, the vertex, and the temporal lobe's floor.
EDGES = [(1, 0, 0.3), (-0.4, 1, 0.2), (-0.4, -1, 0), (0.3, 0, 1), (-1, 0.4, -0.5)]


def offsets(cases: str, count: int = 4, trials: int = 2) -> None:
    """The error of each recovered motion, in 5 mm slices. Where the skull is on, against the fit before the motion."""
    rng, errors = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as scratch:
        for case in _some(cases, count):
            start = time.process_time()
            still = assemble(case, Path(scratch, "still"))
            print(f"{case.name}: {time.process_time() - start:.1f} CPU s as it is")
            t1c = Volume.read(still.case.images["T1c"])
            points = t1c.points()[::100]
            truths = {
                name: matrix if still.facts["stripped"] else np.eye(4) for name, matrix in still.case.transforms.items()
            }
            for _ in range(trials):
                volumes, motions = _moved_apart(case, points.mean(axis=0), 5, rng)
                found = assemble(_write(Path(scratch, "raw"), case.name, volumes), Path(scratch, "out")).case.transforms
                for name, motion in motions.items():
                    difference = found[name] - motion @ truths[name]
                    errors.append(np.linalg.norm(nib.affines.apply_affine(difference, points), axis=1).mean())
                    print(f"  {name}: {errors[-1]:.2f} mm", flush=True)
    print(f"{len(errors)} motions: median {np.median(errors):.2f} mm, largest {max(errors):.2f} mm")


def apart(labelled: str, count: int = 4, slice_mm: float = 5) -> None:
    """Mean Dice of the source model: as the cases are, in thick slices alone, and in thick slices after a motion."""
    rng, scores = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in _some(labelled, count):
            volumes = {name: Volume.read(source) for name, source in case.images.items()}
            centre, geometry = volumes["T1c"].points().mean(axis=0), read_scan(case, accept=True).geometry
            label = Volume(geometry.to_file(encode(read_label(case, geometry), "brats2023")), geometry.file_affine)
            kinds = {"original": volumes, "moved apart": _moved_apart(case, centre, slice_mm, rng)[0]}
            if slice_mm > 1:
                kinds["thick slices"] = {name: _sliced(one, centre, slice_mm) for name, one in volumes.items()}
            for kind, versions in kinds.items():
                _write(Path(scratch, kind), case.name, versions | {"T1c": volumes["T1c"], "seg": label})
        for kind in kinds:
            settings = {"dataset_dir": Path(scratch, kind), "output_dir": Path(scratch, "out", kind), "device": "cpu"}
            folder = run_stage(BUNDLES / "source_unet", ["inference", "evaluate"], settings).path
            rows = [row for _, row in read_table(folder / "metrics.csv", ["case"])]
            by_case = itertools.groupby(rows, lambda row: row["case"])
            scores[kind] = [100 * fmean(float(row["dice"]) for row in group) for _, group in by_case]
    for kind, values in scores.items():
        print(f"{kind}: {fmean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})")


def strangers(cases: str, count: int = 4) -> None:
    """What becomes of a case in which one sequence is the next patient's."""
    found = _some(cases, count)
    with tempfile.TemporaryDirectory() as scratch:
        for case, other, name in zip(found, [*found[1:], found[0]], itertools.cycle(("T2", "FLAIR", "T1", "T1c"))):
            try:
                prepared, facts, _ = assemble(Case(case.name, {**case.images, name: other.images[name]}), Path(scratch))
                flags = [*facts["flags"], *read_scan(prepared).flags]
                print(f"{case.name}, {name}: flagged: {flags or 'NO'}", flush=True)
            except CaseRefusedError as error:
                print(f"{case.name}, {name}: refused: {error}", flush=True)


def edges(head: str, labelled: str, count: int = 4) -> None:
    """The share of real tumour cores that extraction keeps, once they are pasted against the inside of the skull.

    Each core is centred 5 mm below the brain's surface, cut off at that surface, and scaled to the head's brightness.
    """
    t1c = Volume.read(find_cases(head)[0].images["T1c"])
    brain = brain_mask(t1c)
    points, shares = Volume(brain, t1c.affine).points()[::20], []
    for case in _some(labelled, count):
        scan = read_scan(case, accept=True)
        grid = Grid(scan.geometry.shape, scan.geometry.affine).part(scan.box)
        parts, _ = ndimage.label(read_label(case, scan.geometry)[scan.box] >= 2)
        core = Volume(parts == 1 + np.bincount(parts.ravel())[1:].argmax(), grid.affine)
        donor = scan.image[1].numpy()
        donor = Volume(donor * np.median(t1c.voxels[brain]) / np.median(donor[donor != 0]), grid.affine)
        voxels, tumours = t1c.voxels.astype(np.float32), []
        for direction in np.divide(EDGES, np.linalg.norm(EDGES, axis=1, keepdims=True)):
            shift = rigid((0, 0, 0), points[np.argmax(points @ direction)] - 5 * direction - core.points().mean(axis=0))
            tumours.append((core.moved(shift).nearest(t1c.grid).voxels > 0) & brain)
            voxels[tumours[-1]] = donor.moved(shift).linear(t1c.grid).voxels[tumours[-1]]
        kept = brain_mask(Volume(voxels, t1c.affine))
        shares += [kept[tumour].mean() for tumour in tumours]
        results = (f"{kept[one].mean():.1%} of {one.sum() * t1c.grid.voxel_ml:.0f} ml" for one in tumours)
        print(f"{case.name}: {', '.join(results)}", flush=True)
    print(f"{len(shares)} tumours: {np.mean(shares):.1%} kept on average, {min(shares):.1%} at least")


def _some(folder: str, count: int) -> list[Case]:
    cases = find_cases(folder)
    return cases[:: max(1, len(cases) // count)][:count]


def _sliced(volume: Volume, centre: np.ndarray, slice_mm: float) -> Volume:
    return volume.linear(Grid.around(centre, np.array([220, 240, 190]), np.array([1, 1, slice_mm]), np.eye(3)))


def _moved_apart(
    case: Case, centre: np.ndarray, slice_mm: float, rng: np.random.Generator
) -> tuple[dict[str, Volume], dict[str, np.ndarray]]:
    """The sequences, of which all but T1c have moved about ``centre`` and been scanned again, and their motions."""
    volumes, motions = {name: Volume.read(source) for name, source in case.images.items()}, {}
    for name in ("T1", "T2", "FLAIR"):
        turn, shift = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        motions[name] = rigid(DEGREES * turn, centre + MM * shift) @ rigid((0, 0, 0), -centre)
        volumes[name] = _sliced(volumes[name].moved(motions[name]), centre + MM * shift, slice_mm)
    return volumes, motions


def _write(folder: Path, name: str, volumes: Mapping[str, Volume]) -> Case:
    folder.mkdir(exist_ok=True)
    paths = {key: folder / f"{name}-{SUFFIXES.get(key, key)}.nii" for key in volumes}
    for key, volume in volumes.items():
        nib.save(nib.Nifti1Image(*volume), paths[key])
    return Case(name, {key: Source(path) for key, path in paths.items() if key in SUFFIXES})


if __name__ == "__main__":
    fire.Fire({command.__name__: command for command in (offsets, apart, strangers, edges)})
