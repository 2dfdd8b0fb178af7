"""Send files to a new Orthanc, and print what it then holds, as JSON.

Orthanc listens on every address, so run this in a network namespace of its own:

    unshare --map-root-user --net python archive.py FOLDER FILE...
"""

import json
import shutil
import socket
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import pydicom
from pynetdicom import AE

HTTP_PORT, DICOM_PORT = 8042, 4242


def get(path):
    connection = HTTPConnection("127.0.0.1", HTTP_PORT, timeout=30)
    connection.request("GET", path)
    return json.load(connection.getresponse())


def wait_for(server):
    while server.poll() is None:
        try:
            return get("/system")
        except ConnectionError:
            time.sleep(0.1)
    sys.exit("Orthanc did not start")


def store(files):
    datasets, sender = [pydicom.dcmread(file) for file in files], AE()
    for kind, syntax in {(one.SOPClassUID, one.file_meta.TransferSyntaxUID) for one in datasets}:
        sender.add_requested_context(kind, syntax)
    association = sender.associate("127.0.0.1", DICOM_PORT, ae_title="ORTHANC")
    statuses = [association.send_c_store(one).Status for one in datasets]
    association.release()
    return statuses


def main(folder, *files):
    if any(name != "lo" and _is_up(name) for _, name in socket.if_nameindex()):
        sys.exit("this is not a network namespace of its own")
    subprocess.run([_program("ip"), "link", "set", "lo", "up"], check=True)
    config = {"StorageDirectory": folder, "HttpPort": HTTP_PORT, "DicomPort": DICOM_PORT, "SyncStorageArea": False}
    Path(folder, "orthanc.json").write_text(json.dumps(config))
    with subprocess.Popen([_program("Orthanc"), Path(folder, "orthanc.json")], stdout=sys.stderr) as server:
        try:
            wait_for(server)
            statuses = store(files)
            print(json.dumps({"statuses": statuses, "counts": get("/statistics"), "series": get("/series?expand")}))
        finally:
            server.terminate()


def _is_up(interface):
    return bool(subprocess.check_output([_program("ip"), "link", "show", "up", "dev", interface]))


def _program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin") or sys.exit(f"{name} is not installed")


if __name__ == "__main__":
    main(*sys.argv[1:])
