"""The masks of cases that came as DICOM, as a SEG and an SR in ``dicom``."""

import logging
from collections.abc import Sequence

from custom_components.cases import Case
from custom_components.cases.checks import check_headers
from custom_components.cases.reading import reference_sequence
from custom_components.errors import CaseRefusedError, counted
from custom_components.files import read_json, write_bytes, write_json
from custom_components.preparation.extra import require_extra
from custom_components.sites.site import Record, Site
from custom_components.workflows.mask_facts import read_mask

logger = logging.getLogger(__name__)


def write_dicom_results(site: Site, cases: Sequence[Case]) -> dict[str, str]:
    """Bring the objects up to date with the files in ``masks``. Returns why that failed for any case."""
    problems, count = {}, 0
    for case in cases:
        if case.dicom and (record := site.current(case)) and (site.path / f"masks/{case.name}.nii.gz").exists():
            try:
                count += _update(site, case, record)
            except CaseRefusedError as error:
                problems[case.name] = f"its mask could not be written as DICOM: {error}"
    if count:
        logger.info("Wrote a DICOM SEG and an SR for %s: %s", counted(count, "case"), site.path / "dicom")
    return problems


def _update(site: Site, case: Case, record: Record) -> bool:
    """Whether they had to be written. Objects of an earlier mask never stay, even if that fails."""
    names, mask = [f"dicom/{case.name}-{kind}.dcm" for kind in ("seg", "sr")], site.path / f"masks/{case.name}.nii.gz"
    mask_hash, stamp_file = site.content_hash(mask), site.case_file(case.name, ".dicom")
    is_corrected = bool(record.get("annotations")) or mask_hash != record["mask"]
    origin = record["model"], is_corrected, record["review"]
    stamp = [mask_hash, record["scan_key"], *origin]
    if stamp_file.exists() and read_json(stamp_file) == stamp:
        missing = [name for name in names if not (site.path / name).exists()]
    else:
        missing = names
        stamp_file.unlink(missing_ok=True)
        for name in names:
            site.remove(name)
    if not missing:
        return False

    require_extra("writing DICOM")
    from custom_components.preparation.seg_writing import Origin, dicom_results
    from custom_components.preparation.volume import Volume

    grids = check_headers(case, allow_missing=True)
    reference = reference_sequence(grids)
    geometry = grids[reference]
    levels = read_mask(mask, record["output_scheme"], case, geometry)
    files = dicom_results(Volume(levels, geometry.affine), case.dicom[reference].headers(), Origin(*origin))
    for name, content in zip(names, files, strict=True):
        if name in missing:
            with site.writing(name) as path:
                write_bytes(path, content)
    write_json(stamp_file, stamp)
    return True
