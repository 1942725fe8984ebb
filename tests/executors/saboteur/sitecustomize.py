"""With this folder on PYTHONPATH, every Python process of a run meets the faults listed in $SABOTAGE.

An audit hook strikes at an exact file operation, so the product needs no hooks and the tests no timing.
Each fault is [action, audit event, pattern of the event's arguments, number of strikes].
"""

import ipaddress
import json
import os
import re
import signal
import sys
from pathlib import Path

NOTES = Path(os.environ["SABOTAGE_NOTES"])
FAULTS = json.loads(os.environ["SABOTAGE"])
if not (NOTES / "driver").exists():
    (NOTES / "driver").write_text(str(os.getpid()))
DRIVER = int((NOTES / "driver").read_text())


def note_process():
    (NOTES / f"process-{os.getpid()}").touch()


def kill_driver():
    """The replica hangs meanwhile, which is when it is hardest to end."""
    os.kill(DRIVER, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGSTOP)


ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill-driver": kill_driver,
    "hang": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "starve": lambda: bytearray(2**60),
}


def claim(name):
    try:
        (NOTES / name).mkdir()
    except FileExistsError:
        return False
    return True


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple) and not is_loopback(address[0]):
            claim(f"contacted-{address[0]}")
            raise OSError("tests reach loopback only")
    if event == "open" and os.getpid() == DRIVER:
        return  # Such a fault stands for one in a decoder, and the driver only hashes files.
    for number, (action, trigger, pattern, strikes) in enumerate(FAULTS):
        is_due = event == trigger and re.search(pattern, str(arguments))
        if is_due and any(claim(f"struck-{number}-{strike}") for strike in range(strikes)):
            ACTIONS[action]()


note_process()
os.register_at_fork(after_in_child=note_process)
sys.addaudithook(audit)
