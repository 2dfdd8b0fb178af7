"""Test-time adaptation for a caller that builds the inferer anew for every request."""

import hashlib
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import nn

from custom_components.files import write_tensors
from custom_components.models import Model
from custom_components.tta import Adapter, Vista

#: The entry of the logits' metadata that says what the user should know about the adaptation.
NOTE = "adaptation_note"
_UNLEARNT = (
    "this bundle has not learnt a site, so this is the source model's mask; "
    "run vista_tta on the site's scans, and serve the bundle that it writes"
)


class _Running(NamedTuple):
    adapter: Adapter
    answers: tempfile.TemporaryDirectory


_STREAMS: weakref.WeakKeyDictionary[nn.Module, dict[str, _Running]] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


class Stream(Inferer):
    """Calls with one network object and equal settings share a stream. A repeated case gets its first answer.

    The stream starts where ``model``'s ended, if that was adapted by the same method. The logits carry a ``NOTE``.

    Args:
        chosen: the method that a client chose, which replaces ``method``. A list of the choices does not.
        settings: those of ``create_adapter``.

    Attributes:
        adapter: the method itself, for a caller that keeps it and shows it each case once.
    """

    def __init__(self, model: Model, method: str, chosen: Any = None, **settings: Any) -> None:
        self.model, self.method = model, chosen if isinstance(chosen, str) else method
        self.adapter = model.adapter(self.method, **settings)
        self.key = repr((self.method, sorted(settings.items())))

    def __call__(self, inputs: torch.Tensor, network: nn.Module) -> torch.Tensor:  # type: ignore[override]
        digest = hashlib.sha256(repr(inputs.shape).encode() + inputs.detach().cpu().numpy().tobytes()).hexdigest()
        with _LOCK:
            streams = _STREAMS.setdefault(network, {})
            if self.key not in streams:
                self.adapter.bind(network)
                if state := self.model.stream_state(self.method):
                    self.adapter.load_state_dict(state)
                streams[self.key] = _Running(self.adapter, tempfile.TemporaryDirectory())
            adapter, answers = streams[self.key]
            if not (path := Path(answers.name, digest)).exists():
                write_tensors(path, _answer(adapter, inputs, network))
            answer = torch.load(path, inputs.device, weights_only=True)
            return MetaTensor(answer["logits"], meta={NOTE: answer["note"]})


def _answer(adapter: Adapter, inputs: torch.Tensor, network: nn.Module) -> dict[str, Any]:
    predictions = [adapter.predict(image, network) for image in inputs.split(1)]
    notes = [prediction.note for prediction in predictions]
    if isinstance(adapter, Vista) and adapter.learns and adapter.student is None:
        notes.append(_UNLEARNT)
    return {"logits": torch.cat([one.logits for one in predictions]), "note": "; ".join(filter(None, notes))}
