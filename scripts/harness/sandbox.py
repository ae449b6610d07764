"""Build the extension, start a throwaway cluster that has it, and run a command there."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from harness.cluster import Cluster
from harness.installation import staged
from harness.system import CommandError, isolate_process

LOG_LINES_AFTER_CRASH = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/sandbox", description=__doc__)
    parser.add_argument(
        "-c", dest="settings", metavar="NAME=VALUE", action="append", default=[], help="a server setting"
    )
    parser.add_argument("--cmake-build", metavar="DIR", type=Path, help="use this CMake build, not make's")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="default: psql")
    return parser.parse_args()


def run_in(cluster: Cluster, command: list[str]) -> int:
    with subprocess.Popen(command, env=cluster.environment()) as child:
        # Ctrl-C is for the command: in psql it only cancels a query.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            return child.wait()
        finally:
            child.terminate()


def main() -> int:
    arguments = parse_arguments()
    settings = dict(setting.split("=", 1) for setting in arguments.settings)
    isolate_process()
    with (
        staged(cmake_build=arguments.cmake_build) as installation,
        Cluster(installation, settings) as cluster,
    ):
        cluster.psql("CREATE EXTENSION scd2")
        status = run_in(cluster, arguments.command or ["psql"])
        if "terminated by signal" in (log := cluster.log_text()):
            print("A server process crashed:", *log.splitlines()[-LOG_LINES_AFTER_CRASH:], sep="\n")
        return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CommandError, FileNotFoundError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
