"""The command line: chooses suites, runs them, and prints and saves their tables."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

import bench as package
from bench import suites
from bench.engines import ENGINE_NAMES
from bench.session import Bench, Options
from harness.installation import staged
from harness.system import CHECKOUT, isolate_process, run


def find_suites() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    return {name: importlib.import_module(f"{suites.__name__}.{name}") for name in names}


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def parse_arguments(available: dict[str, ModuleType]) -> tuple[list[str], Options]:
    listing = [f"  {name:12}{(module.__doc__ or '').splitlines()[0]}" for name, module in available.items()]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=package.__doc__,
        epilog="\n".join(["suites:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all but the longest")
    add("--workloads", type=comma_separated, default=[], help="only these rows, named as in the first column")
    add("--engines", type=comma_separated, default=ENGINE_NAMES, help=f"default: {','.join(ENGINE_NAMES)}")
    add("--repeats", type=int, default=5, help="timed runs behind each median (default: %(default)s)")
    add("--dbt-repeats", type=int, default=3, help="the same for dbt, if fewer (default: %(default)s)")
    add("--scale", type=float, default=1.0, help="multiplies every row count")
    add("-c", dest="settings", metavar="NAME=VALUE", action="append", default=[], help="a server setting")
    add("--output", type=Path, default=CHECKOUT / "build" / "bench", help="default: build/bench")
    arguments = vars(parser.parse_args())

    chosen = arguments.pop("suites")
    if unknown := (set(chosen) - set(available)) | (set(arguments["engines"]) - set(ENGINE_NAMES)):
        parser.error(f"no such suite or engine: {', '.join(sorted(unknown))}")
    if min(arguments["repeats"], arguments["dbt_repeats"], arguments["scale"]) <= 0:
        parser.error("repeats and scale must be positive")
    arguments["settings"] = dict(setting.split("=", 1) for setting in arguments["settings"])
    defaults = [name for name, module in available.items() if getattr(module, "DEFAULT", True)]
    return chosen or defaults, Options(**arguments)


def main() -> None:
    available = find_suites()
    chosen, options = parse_arguments(available)
    isolate_process()
    options.output.mkdir(parents=True, exist_ok=True)

    with staged() as installation:
        server = run(installation.bindir / "postgres", "--version").strip()
        dbt_repeats = min(options.repeats, options.dbt_repeats)
        print(f"{server}, {os.cpu_count()} cores, scale {options.scale:g}.")
        print(f"Times are medians of {options.repeats} runs ({dbt_repeats} for dbt).\n")
        bench = Bench(installation, options)
        for name in chosen:
            table = available[name].run(bench)
            if table.rows:
                print(f"\n{table.markdown()}", flush=True)
                (options.output / f"{name}.md").write_text(table.markdown())

    if unknown := set(options.workloads) - bench.offered:
        sys.exit(f"no workload {', '.join(sorted(unknown))}; there are {', '.join(sorted(bench.offered))}")
    print(f"The tables and charts are in {options.output}.")


if __name__ == "__main__":
    main()
