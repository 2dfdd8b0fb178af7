"""Copying configs into a bundle that will be shared, without what is local to this site."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

#: The keys that say where a run's inputs and outputs are.
PLACES = (
    *("dataset_dir", "val_dir", "source_dir", "output_dir", "source_bundle", "volume_bundle", "slice_bundle"),
    *("selection", "earlier_selections", "annotations_dir"),
)
#: The configs that bundles come with. Any other is a site's own, and may list its cases.
STOCK = (
    *("inference", "evaluate", "train", "adapt", "paper", "compare", "workflow", "multi_gpu_train", "multi_gpu_adapt"),
    *("cpu", "unet", "unetr", "swin_unetr", "trans_att_unet", "vm_unet", "swin_umamba"),
)
_COMMENTED_PLACE = re.compile(rf"^# *(bundle_root|{'|'.join(PLACES)}):.*\n", re.MULTILINE)
_SCAN = re.compile(r".*[^./*]\.nii(?:\.gz)?", re.IGNORECASE)
_PATH = re.compile(r"(?!%|\w+://|(?:\./)?(?:models|configs|scripts|docs)/).*[/\\].*")
_QUOTED = re.compile(r"""(\+\s*)?(["'])(.*?)\2""")
#: What a bundle may pass on as it is.
PUBLIC = ("configs/metadata.json", "configs/logging.conf", "LICENSE*", "docs/*.*", "scripts/**/*.py")


def stock_configs(bundle: Path, network_def: dict[str, Any] | None = None) -> dict[str, str]:
    """The text of a bundle's YAML configs by file name, with the keys that are local reset, and ``network_def``."""
    texts = {}
    for path in filter(Path.is_file, (bundle / "configs" / f"{name}.yaml" for name in STOCK)):
        text = _COMMENTED_PLACE.sub("", path.read_text(encoding="utf-8"))
        config = yaml.safe_load(text) or {}
        wanted: dict[str, Any] = dict.fromkeys((*PLACES, "accept_cases"))
        if path.stem in ("inference", "adapt"):
            wanted["source_bundle"] = "@bundle_root"
        if isinstance(config.get("bundle_root"), str):
            wanted["bundle_root"] = {"_target_": "custom_components.bundling.bundle_root"}
        if "only" in config.get("cohort", {}):
            wanted["cohort"] = {key: value for key, value in config["cohort"].items() if key != "only"}
        if network_def and "bundle_root" in config:  # not an overlay
            wanted["network_def"] = network_def
        texts[path.name] = _with_values(text, {key: wanted[key] for key in wanted if config.get(key) != wanted[key]})
    return texts


def _with_values(text: str, values: dict[str, Any]) -> str:
    """YAML in which the top-level keys that are among ``values`` have those. All other lines stay as they are."""
    lines, root = text.splitlines(keepends=True), yaml.compose(text, yaml.SafeLoader)
    for key, node in reversed(root.value if root else []):
        if key.value in values:
            while not isinstance(node, yaml.ScalarNode) and not node.flow_style:  # A block ends with its last item.
                node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
            end = node.end_mark.line + (node.end_mark.column > 0)
            lines[key.start_mark.line : end] = [yaml.safe_dump({key.value: values[key.value]}, sort_keys=False)]
    return "".join(lines)


def foreign_config(path: Path, config: dict[str, Any]) -> bytes:
    """Another project's config file, in which the names of scans, and paths outside the bundle, become ``.``."""

    def redacted(text: str, is_suffix: bool = False) -> str:
        return "." if _SCAN.fullmatch(text) or (_PATH.fullmatch(text) and not is_suffix) else text

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        if isinstance(value, str) and value.startswith("$"):
            return _QUOTED.sub(lambda m: f"{m[1] or ''}{m[2]}{redacted(m[3], bool(m[1]))}{m[2]}", value)
        return redacted(value) if isinstance(value, str) else value

    if (shared := cleaned(config)) == config:
        return path.read_bytes()
    return (
        json.dumps(shared, indent=2) if path.suffix == ".json" else yaml.safe_dump(shared, sort_keys=False)
    ).encode()
