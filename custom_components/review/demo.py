"""The page without a site: the real chain, on generated phantoms."""

from pathlib import Path

from monai.bundle import ConfigParser

from custom_components.cases import write_phantoms
from custom_components.files import write_folder
from custom_components.imaging.shifts import SiteShift
from custom_components.review.site import ReviewedSite
from custom_components.workflows.stages import SHIPPED

FOLDER = Path("outputs", "review")
_PHANTOMS = 4
#: Without label-free adaptation, the first masks take seconds rather than minutes.
_QUICK = {"method": "none", "max_iterations": 40}


def open_demo() -> ReviewedSite:
    """Start or resume the chain. Its cases appear in the page as they are segmented."""
    scans, output = FOLDER.absolute() / "scans", FOLDER.absolute() / "phantoms"
    if not scans.exists():
        with write_folder(scans) as partial:
            write_phantoms(partial, _PHANTOMS, site=SiteShift("low_field"))
    output.mkdir(exist_ok=True)
    site, root = ReviewedSite(output, is_demo=True), SHIPPED / "site_adaptation"
    if not (output / "run.json").exists():
        places = {"bundle_root": root, "dataset_dir": scans, "output_dir": output}
        config = ConfigParser.load_config_file(root / "configs" / "workflow.yaml")
        site.job.start(config | places | _QUICK, Path())
    elif site.job.status()["state"] == "stopped":
        site.run(next_round=False)
    return site
