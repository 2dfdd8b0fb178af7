"""From the series of one examination to a prepared case."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch

from custom_components.cases import Case, Scan, Source, read_scan
from custom_components.cases.content import CUT_OFF, ENHANCEMENT_LOG_ODDS, NAMES, STOPS
from custom_components.cases.naming import LABEL
from custom_components.cases.preview import Preview
from custom_components.cases.weighting import enhancement_log_odds
from custom_components.errors import CaseRefusedError
from custom_components.preparation.assembly import Assembly, assemble
from custom_components.preparation.choosing import choose, listed
from custom_components.preparation.conversion import convert
from custom_components.preparation.headers import read_datasets
from custom_components.preparation.identities import Concealer
from custom_components.preparation.judging import kind_shown
from custom_components.preparation.placing import LABEL_SCHEME
from custom_components.preparation.seg_reading import quietly, write_seg_as_label
from custom_components.preparation.series import Series
from custom_components.preparation.series_table import SERIES_TABLE
from custom_components.regions import SEQUENCES

_CORRECT = f"set the roles in {SERIES_TABLE}, and run again"
_MIN_LOG_ODDS = ENHANCEMENT_LOG_ODDS[0]


class Examination:
    """One examination on its way to a case. Converted series lie in ``scratch``.

    Attributes:
        choice: the series' roles, which the images may still change.
        conceal: takes the patient's identifiers out of a text.
        notes: what the user should know, though the case could be made.
    """

    def __init__(self, name: str, series: list[Series], corrections: Mapping[str, str], scratch: Path) -> None:
        self.name, self.series, self.scratch = name, series, scratch
        self.conceal, self.notes = Concealer(one.person for one in series), list[str]()
        self.choice = choose(series, corrections, self._look)

    def raw_case(self, allow_missing: bool) -> Case:
        """The chosen series as NIfTI files.

        Raises:
            CaseRefusedError: if a role is in doubt or unfilled, or a chosen series is incomplete.
        """
        self._refuse_problems()
        missing = [sequence for sequence in SEQUENCES if sequence not in self.choice.chosen]
        if len(missing) > allow_missing:
            unused = [one for one in self.series if one not in self.choice.chosen.values()]
            why = [f"{self._title(one)}: {self.choice.reasons[one]}" for one in unused[:5]]
            among = f" (not used: {'; '.join(why)}{'; and more' if unused[5:] else ''})" if why else ""
            remedy = f"export what is lacking, or {_CORRECT}" + ("" if missing[1:] else ", or set allow_missing")
            raise CaseRefusedError(f"it has no {' or '.join(missing)}{among}; {remedy}")

        def converted(role: str) -> Source:
            try:
                return self._converted(self.choice.chosen[role])
            except CaseRefusedError as error:
                raise self._unusable(role, str(error)) from None

        roles = [sequence for sequence in SEQUENCES if sequence not in missing]
        with ThreadPoolExecutor(min(len(roles), torch.get_num_threads())) as pool:
            return Case(self.name, dict(zip(roles, pool.map(converted, roles), strict=True)))

    def prepare(self, case: Case, folder: Path) -> tuple[Assembly, Scan]:
        """Register and strip ``raw_case`` into ``folder``, and have the images confirm the roles."""
        assembly, scan = self._assembled(case, folder)
        choice = self.choice
        for role in case.images:
            signs = (f"{role} {STOPS}", CUT_OFF) if role == assembly.facts["reference"] else f"{role} {STOPS}"
            if choice.chosen[role].may_lack_an_end and any(flag.startswith(signs) for flag in scan.flags):
                raise self._unusable(role, "slices are missing at one end, which cuts off the brain")
        pair = [choice.chosen[role] for role in ("T1", "T1c") if role in choice.chosen]
        if choice.contrast != "user" and len(pair) == 2:
            log_odds = enhancement_log_odds(Preview.of(scan.image[:2].numpy(), scan.geometry.spacing))
            if choice.contrast == "unknown" and log_odds < -_MIN_LOG_ODDS:
                choice.chosen["T1c"], choice.chosen["T1"] = pair
                assembly, scan = self._assembled(self.raw_case(allow_missing=True), folder)
            elif log_odds < -_MIN_LOG_ODDS:
                choice.doubt(pair, "the headers point to the second as T1c, but the first looks contrast-enhanced")
            elif log_odds < _MIN_LOG_ODDS and choice.contrast != "headers":
                choice.doubt(pair, "neither the headers nor the images settle which has the contrast agent")
        elif choice.contrast in ("order", "unknown"):
            choice.doubt(pair, "without a second T1, nothing confirms whether it has the contrast agent")
        self._refuse_problems()
        for finding in (flag.removesuffix(f"; {NAMES}") for flag in scan.flags if flag.endswith(NAMES)):
            words = finding.replace(",", " ").split()
            unsure = [role for role in SEQUENCES if role in words and role not in choice.firm]
            if suspects := [choice.chosen[role] for role in unsure if role in choice.chosen]:
                choice.doubt(suspects, finding)
        self._refuse_problems()
        return assembly, scan

    def _assembled(self, case: Case, folder: Path) -> tuple[Assembly, Scan]:
        label, sequence = self._label()
        labelled = replace(case, label=label, label_scheme=LABEL_SCHEME)
        assembly = assemble(labelled, folder, label_on=sequence) if label else assemble(case, folder)
        return assembly, read_scan(assembly.case, allow_missing=True, accept=True)

    def _label(self) -> tuple[Path | None, str | None]:
        """The DICOM SEG as a NIfTI file, and the sequence that it was drawn on. A bad one costs only the label."""
        if (series := self.choice.chosen.get(LABEL)) is None:
            return None, None
        drawn_on = {role: one for role, one in self.choice.chosen.items() if one.uid in series.refers_to}
        sources = {role: read_datasets(instance.file for instance in one.stack) for role, one in drawn_on.items()}
        path = self.scratch / "label.nii.gz"
        try:
            if len(series.instances) > 1:
                raise CaseRefusedError(f"it has {len(series.instances)} segmentations")
            with quietly():
                return path, write_seg_as_label(read_datasets(series.files[:1], pixels=True)[0], sources, path)
        except CaseRefusedError as error:
            self.notes = [f"{listed([series])} is not used as the label: {self.conceal(str(error))}"]
            return None, None

    def _look(self, series: Series) -> str | None:
        with contextlib.suppress(CaseRefusedError):
            return kind_shown(self._converted(series))
        return None

    def _converted(self, series: Series) -> Source:
        if damaged := series.damaged:
            more = f" and {len(damaged) - 1} more are" if damaged[1:] else " is"
            raise CaseRefusedError(f"its file {self.conceal(damaged[0].name)}{more} truncated or damaged")
        if not (path := self.scratch / f"{series.id}.nii").exists():
            convert(series, path)
        return Source(path)

    def _unusable(self, role: str, cause: str) -> CaseRefusedError:
        remedy = f"export it again, or choose another in {SERIES_TABLE}"
        return CaseRefusedError(f"{role}, {self._title(self.choice.chosen[role])}, cannot be used: {cause}; {remedy}")

    def _refuse_problems(self) -> None:
        if self.choice.problems:
            raise CaseRefusedError(f"{'; '.join(self.choice.problems)}; {_CORRECT}")

    def _title(self, series: Series) -> str:
        return listed([series]) + (f' "{self.conceal(series.description)}"' if series.description else "")
