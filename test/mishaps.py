"""Runs ``torchrl-obs`` with something going wrong, in a fork for each line of JSON on stdin.

The forks spare each command its imports. A line holds ``folder``, ``arguments`` and ``mishap``.
"""

import importlib
import json
import os
import resource
import shutil
import signal
import sys
import traceback

import uvicorn

from torchrl_obs.cli.app import main

SLOW_IMPORTS = """run.summary run.importing doctor.watch doctor.diff doctor.synth importers.registry
    web.report web.server.app web.server.runner montage.film profile.checking
    profile.memory.reading cli.commands"""


def closed_pipe(*descriptors):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in descriptors:
        os.dup2(writer, descriptor)


def full_output(descriptor):
    os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)


def closed_streams():
    sys.stdout = sys.stdin = None  # As Python starts after `>&- <&-`.


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))


def at_access(number, action):
    """Act just before the command opens or lists something in its folder for that time."""
    accesses, here = [], os.getcwd()

    def hook(event, arguments):
        is_access = event in ("open", "os.listdir", "os.scandir") and len(accesses) < number
        path = arguments[0] if is_access else None
        if isinstance(path, str | os.PathLike) and os.path.abspath(path).startswith(here):
            accesses.append(path)
            if len(accesses) == number:
                action()

    sys.addaudithook(hook)


def ctrl_c(number):
    at_access(number, lambda: os.kill(os.getpid(), signal.SIGINT))


def deleted(number):
    at_access(number, lambda: shutil.rmtree("in"))


def stop_once_serving(server, serve=uvicorn.Server.main_loop):
    signal.raise_signal(signal.SIGINT)
    return serve(server)


def in_child(folder, arguments, mishap):
    os.chdir(folder)
    os.environ.update(HOME=folder, XDG_STATE_HOME=f"{folder}/out", XDG_CONFIG_HOME=f"{folder}/out")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(120)
    sys.argv[1:], uvicorn.Server.main_loop = arguments, stop_once_serving
    if mishap:
        globals()[mishap[0]](*mishap[1:])
    try:
        main()
    except SystemExit as stop:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(stop.code)


def run(job):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(writer, 2)
            in_child(**job)
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
        finally:
            os._exit(99)
    os.close(writer)
    with open(reader, errors="backslashreplace") as errors:
        said = errors.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # Or a size limit would cut cached modules short.
    for name in SLOW_IMPORTS.split():
        importlib.import_module(f"torchrl_obs.{name}")
    for line in sys.stdin:
        print(json.dumps(run(json.loads(line))), flush=True)
