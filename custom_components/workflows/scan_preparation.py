"""Preparing scans as a job of its own, into a folder that the other bundles take as their ``dataset_dir``."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from custom_components.arguments import Location, checked
from custom_components.cases import Case, Scan, read_label, read_scan, write_nifti
from custom_components.cases.loading import load_cases
from custom_components.cases.naming import SUFFIXES
from custom_components.cases.schemes import encode
from custom_components.errors import CaseRefusedError, InputError, check_choice, counted
from custom_components.preparation.extra import require_extra
from custom_components.regions import SEQUENCES
from custom_components.sites import Cohort
from custom_components.sites.prepared import BUNDLE, PreparedScans

logger = logging.getLogger(__name__)


class ScanPreparation:
    """Writes every case of ``dataset_dir`` to ``cases`` in ``output_dir``, registered and skull-stripped.

    It is its own run folder and engine: there is no model, and the prepared scans' records say what is left to do.

    Args:
        dataset_dir: DICOM or raw NIfTI. Without it, a generated head is written as DICOM and prepared.
        redo: prepare every case again.
        device: ``auto`` or ``cpu``; preparation uses no GPU.
        config, grows: what the launcher tells every run folder.

    Attributes:
        path: the output folder, once the run has begun.
        problems: the cases that could not be prepared, with the reasons.
    """

    @checked
    def __init__(
        self,
        dataset_dir: Location | None = None,
        output_dir: Location | None = None,
        label_scheme: str | None = None,
        sequence_order: str | Sequence[str] | None = None,
        allow_missing: bool = False,
        redo: bool = False,
        device: str = "auto",
        config: Mapping[str, Any] | None = None,
        grows: bool = True,
    ) -> None:
        check_choice("device", device, ("auto", "cpu"))
        if dataset_dir and output_dir and Path(dataset_dir).resolve() == Path(output_dir).resolve():
            raise InputError("output_dir is dataset_dir; choose another folder")
        if dataset_dir and PreparedScans.is_one(Path(dataset_dir)):
            raise InputError("dataset_dir is already a folder of prepared scans; give it to another bundle")
        self.dataset_dir, self.output_dir, self.redo = dataset_dir, output_dir, redo
        self.settings: dict[str, Any] = {"label_scheme": label_scheme, "sequence_order": sequence_order}
        self.settings |= {"allow_missing": allow_missing, "prepare_again": redo}
        self.problems: dict[str, str] = {}

    def execute(self, build_engine: Callable[[], Any] | None = None) -> None:
        if self.dataset_dir is not None:
            self._prepare(Cohort(self.dataset_dir, prepared_dir=self.output_dir, **self.settings))
            return
        require_extra("reading DICOM")
        from custom_components.preparation.heads import write_study

        logger.info("No dataset_dir was given: preparing a generated head, not a real scan.")
        with tempfile.TemporaryDirectory() as export:
            write_study(Path(export))
            self._prepare(
                Cohort(export, prepared_dir=self.output_dir or Path("outputs", BUNDLE, "phantom"), **self.settings)
            )

    def _prepare(self, cohort: Cohort) -> None:
        store = cohort.prepared
        self.path, self.problems = store.path, {case.name: case.problem for case in cohort.cases if case.problem}
        cases = [case for case in cohort.cases if case.preparer and not case.problem]
        for case in cohort.cases:
            if case.preparer and (self.redo or case.problem):
                store.case_file(case.name, ".json").unlink(missing_ok=True)
        cases = [case for case in cases if not _is_kept(store, case)]

        def read(data: dict[str, Any]) -> dict[str, Any]:
            return data | {"scan": read_scan(data["case"], cohort.allow_missing)}

        for data in load_cases(cases, read):
            case = data["case"]
            with store.locked():
                failure = data.get("refusal") or (store.current(case) or {}).get("failure")
                if failure:
                    self.problems[case.name] = failure
                    store.case_file(case.name, ".json").unlink(missing_ok=True)
                    store.remove(f"cases/{case.name}")
                else:
                    _keep(store, case, data["scan"])
        with store.locked():
            store.write_views(self.problems)
        for path, reason in cohort.unused.items():
            logger.warning("%s was not used: %s", path, reason)
        logger.info("Ready: %s.", counted(len(cohort.cases) - len(self.problems), "case"))


def _is_kept(store: PreparedScans, case: Case) -> bool:
    record = store.current(case)
    return bool(record and record.get("label_key") == store.label_key(case) and store.is_whole(record))


def _keep(store: PreparedScans, case: Case, scan: Scan) -> None:
    """Complete the record of a NIfTI case with its label and its flags. One that needed no preparation is copied."""
    geometry, record = scan.geometry, store.current(case) if store.known(case) else None

    def write(suffix: str, voxels: Any) -> str:
        with store.writing(f"cases/{case.name}/{case.name}-{suffix}.nii.gz") as path:
            write_nifti(path, geometry.to_file(voxels), geometry.header)
        return path.name

    if record is None:
        store.remove(f"cases/{case.name}")
        volumes = dict(zip(SEQUENCES, scan.image.numpy(), strict=True))
        record = store.new_record(case.name, scan_key=store.scan_key(case), notes=["it needed no preparation"])
        record["images"] = {name: write(SUFFIXES[name], scan.uncrop(volumes[name])) for name in case.images}
    store.remove(f"cases/{case.name}/{case.name}-seg.nii.gz")
    flags, label = list(scan.flags), None
    try:
        label = case.label and write("seg", encode(read_label(case, geometry), "brats2023"))
    except CaseRefusedError as error:
        flags.append(f"its label was left out: {error}")
    own = {"patient": case.patient, "visit": case.visit, "label": label, "label_key": store.label_key(case)}
    store.save(record | own | {"flags": flags, "status": "flagged" if flags else "ok"})
