"""Starting the review page's server."""

import contextlib
import logging
import secrets
import signal
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Annotated, Any

import waitress

from custom_components.arguments import Location, Range, checked
from custom_components.errors import InputError
from custom_components.review.routes import create_app

_HOST = "127.0.0.1"
#: Waitress would put a larger answer, such as a scan, in a temporary file.
_IN_MEMORY_BYTES = 2**30


@checked
def review(
    output_dir: Location | None = None,
    dataset_dir: Location | None = None,
    port: Annotated[int, Range(0, 65535)] = 8765,
) -> None:
    """Serve a page on which to review masks, correct slices and adapt, to this computer only. Ctrl-C stops it.

    Args:
        output_dir: that of a segmentation or of the chain. Without it, the page opens on generated phantoms.
        dataset_dir: where the scans are now, if they have moved since the last run.
        port: on 127.0.0.1; 0 takes any free one.
    """
    if output_dir is None and dataset_dir is not None:
        raise InputError("review shows the results of a run: segment dataset_dir first, and give that output_dir")
    if output_dir is not None and not Path(output_dir, "run.json").is_file():
        raise InputError(f"{output_dir} holds no run.json; give the output_dir of a segmentation or of the chain")
    token, loading = secrets.token_urlsafe(24), Future[Any]()
    app = create_app(token, loading.result)
    buffers = {"outbuf_overflow": _IN_MEMORY_BYTES, "outbuf_high_watermark": _IN_MEMORY_BYTES}
    try:
        server: Any = waitress.create_server(
            app, host=_HOST, port=port, threads=8, max_request_body_size=2**24, **buffers
        )
    except OSError as error:
        raise InputError(f"port {port} cannot be used ({error.strerror}); choose another with --port") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    threading.Thread(target=server.run, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print(f"Open this address, and keep it to yourself:\n\n  http://{_HOST}:{server.effective_port}/{token}/\n")
    print("Ctrl-C stops the server. Your work is saved as you go.", flush=True)

    with contextlib.suppress(KeyboardInterrupt):
        from custom_components.review.demo import open_demo
        from custom_components.review.site import ReviewedSite

        site = open_demo() if output_dir is None else ReviewedSite(Path(output_dir), dataset_dir)
        loading.set_result(site)
        with contextlib.closing(site.job):
            while True:
                time.sleep(60)
