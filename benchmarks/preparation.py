"""From a DICOM export to masks and DICOM results: one study, and then many.

python -m benchmarks.preparation --study DICOM_STUDY --counts 1,20
"""

import tempfile
from pathlib import Path

import fire
import pydicom
from pydicom.uid import generate_uid

from benchmarks.timing import BUNDLES, row, runner
from custom_components.cases.exports import holds_dicom
from custom_components.preparation.heads import write_study


def copy_as(study: Path, folder: Path, patient: str) -> None:
    """The same images as another patient's."""
    folder.mkdir(parents=True)
    for number, path in enumerate(filter(holds_dicom, sorted(study.rglob("*")))):
        dataset = pydicom.dcmread(path)
        dataset.PatientID = dataset.PatientName = patient
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            dataset[keyword].value = generate_uid(entropy_srcs=[patient, dataset[keyword].value])
        dataset.save_as(folder / f"{number}.dcm")


def main(study: str | None = None, counts: int | tuple[int, ...] = (1, 3), bundle: str = "source_unet") -> None:
    """``study`` is one examination's folder, by default a generated head. Each count runs on copies of it."""
    config = BUNDLES / bundle / "configs/inference.yaml"
    for count in [counts] if isinstance(counts, int) else counts:
        with tempfile.TemporaryDirectory() as name:
            root = Path(name)
            if study is None:
                write_study(root / "head")
            for number in range(count):
                copy_as(Path(study or root / "head"), root / "export" / str(number), f"copy{number:03d}")
            first, again = (runner(config, dataset_dir=root / "export", output_dir=root / "out") for _ in range(2))
            assert len(list(root.glob("out/masks/*"))) == count
            note = f"({first.seconds:.0f} s in all, peak {first.peak_gb:.2f} GB)"
            row(f"{bundle}, {count} DICOM studies, a study", first.seconds / count, note=note)
            row("the same command again", again.seconds)


if __name__ == "__main__":
    fire.Fire(main)
