"""Bundles that carry the package with them, as a model zoo needs."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import yaml

from custom_components.arguments import Location, checked, paths
from custom_components.errors import InputError
from custom_components.files import write_bytes, write_folder
from custom_components.models.configs import PUBLIC, foreign_config, stock_configs
from custom_components.models.ensemble import LISTING
from custom_components.models.model import DECLARATION, inference_config, read_metadata
from custom_components.models.nnunet import results_folder
from custom_components.models.sources import load_model
from custom_components.workflows.stages import NESTED, SHIPPED, companion

_PACKAGE = Path(__file__).parents[1]
_PACKAGE_FILES = ("**/*.py", "*/*.pt", "*/templates/*.*", "review/page/*.*")
_MODELS = ("source_unet", "vista_tta", "sfada_net", "rugs_selection")
_TENSORS = ("models/model.pt", "state/*.pt")


@checked
def pack(output_dir: Location, bundle: Any = None, name: str | None = None, overwrite: bool = False) -> None:
    """Write bundles as self-contained folders and zips.

    Args:
        output_dir: where they go.
        bundle: the folder of a trained or adapted bundle, or a list of them; by default, the shipped ones.
        name: of the folder and the zip, for a single bundle; by default, the name in its metadata.
        overwrite: replace what was packed before under the same name.
    """
    roots = paths("bundle", bundle) or [SHIPPED / one for one in (*_MODELS, "site_adaptation", "scan_preparation")]
    if other := [root for root in roots if results_folder(root) or (root / LISTING).is_file()]:
        raise InputError(f"{other[0]} is an nnU-Net model or an ensemble, not a MONAI bundle; share it as it is")
    names = [str(name or read_metadata(root).get("name", root.resolve().name)) for root in roots]
    if len(set(names)) < len(names) or any(Path(one).name != one or one.startswith(".") for one in names):
        raise InputError(f"the bundles would be named {', '.join(names)}; pack one at a time, each with a plain --name")
    contents = {Path(output_dir, one): _files(root) | _package() for one, root in zip(names, roots, strict=True)}
    for (folder, files), root in zip(contents.items(), roots, strict=True):
        _check_free(folder, files, root, overwrite)
    for folder, files in contents.items():
        with write_folder(folder) as partial:
            for relative, content in files.items():
                write_bytes(partial / relative, content)
        write_bytes(_archive(folder), _zipped(folder.name, files))
        print(_archive(folder))


def _files(root: Path) -> dict[str, bytes]:
    """A bundle's content by relative path. MONAI's ``load`` reads only JSON configs, so those are added."""
    is_ours = DECLARATION in read_metadata(root)
    found = [path for pattern in (*PUBLIC, *_TENSORS) for path in sorted(root.glob(pattern)) if path.is_file()]
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in found}
    if (root / "configs" / "workflow.yaml").is_file():
        for name in _MODELS:
            files |= {f"{NESTED}/{name}/{path}": content for path, content in _files(companion(root, name)).items()}
    elif is_ours or _has_network(root):
        load_model(root)  # Weights that do not fit are not for sharing.
        if not is_ours:
            path, config = inference_config(root)
            return files | {f"configs/{path.name}": foreign_config(path, config)}
    for name, text in stock_configs(root).items():
        files[f"configs/{name}"] = text.encode()
        if name in ("inference.yaml", "train.yaml"):
            files[f"configs/{Path(name).stem}.json"] = json.dumps(yaml.safe_load(text), indent=2).encode()
    return files


def _has_network(root: Path) -> bool:
    return (root / "models").is_dir() or not {"network_def", "network"}.isdisjoint(inference_config(root)[1])


def _package() -> dict[str, bytes]:
    found = sorted(path for pattern in _PACKAGE_FILES for path in _PACKAGE.glob(pattern))
    return {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in found}


def _archive(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.zip")


def _zipped(name: str, files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for relative, content in files.items():
            entry = zipfile.ZipInfo(f"{name}/{relative}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_STORED if relative.endswith(".pt") else zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _check_free(folder: Path, files: dict[str, bytes], root: Path, overwrite: bool) -> None:
    """Only an earlier pack may be replaced, and one with other content only with ``overwrite``."""
    if folder.exists() and (root.resolve().is_relative_to(folder.resolve()) or not (folder / _PACKAGE.name).is_dir()):
        raise InputError(f"{folder} exists, and is not an earlier pack to replace; choose another output_dir or name")
    held = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    top_level = {name.split("/")[0] for name in files}
    if extra := [path for path in held if path.relative_to(folder).parts[0] not in top_level]:
        raise InputError(f"{extra[0]} is no part of this pack; move it away, or choose another output_dir")
    changed = [path for path in held if files.get(path.relative_to(folder).as_posix()) != path.read_bytes()]
    if _archive(folder).exists() and _archive(folder).read_bytes() != _zipped(folder.name, files):
        changed.append(_archive(folder))
    if changed and not overwrite:
        raise InputError(f"{changed[0]} exists with other content; --overwrite true replaces it")
