"""Time streamlearn and its baselines, and print Markdown tables. Requires an idle machine.

Times are of whole processes: the median of alternating runs, with the compile and page caches warm.
Inputs are generated into the directory (about 20 GB for all sections), and reused.
"""

import argparse
import os
import sys
from pathlib import Path

import clicks
import cluster
import example_jobs
import input_formats
import orders
import serving
import shapes
from markdown_tables import publish_table
from timing import BenchmarkRunner

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
# Each function yields the rows of one table, header first. The keys are the markers in docs/.
SECTIONS = {
    "headline": clicks.benchmark_headline,
    "orders": orders.benchmark_orders,
    "scale": clicks.benchmark_scale,
    "latency": clicks.benchmark_latency,
    "tools": clicks.benchmark_tools,
    "floors": clicks.benchmark_stages,
    "shapes": shapes.benchmark_shapes,
    "models": shapes.benchmark_models,
    "routes": input_formats.benchmark_input_formats,
    "counts": example_jobs.benchmark_counts,
    "recipes": example_jobs.benchmark_examples,
    "serve": serving.benchmark_serving,
    "cluster": cluster.benchmark_cluster,
}
OPTIONAL_SECTIONS = ("models", "recipes", "serve", "cluster")  # they would add ten minutes
# The other sections run once.
RUN_COUNTS = dict.fromkeys(["headline", "floors", "scale", "tools", "shapes"], 3)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, help="for the generated inputs")
    default_sections = [name for name in SECTIONS if name not in OPTIONAL_SECTIONS]
    sections_help = (
        f"default: {', '.join(default_sections)}. There are also {', '.join(OPTIONAL_SECTIONS)}"
    )
    parser.add_argument("sections", nargs="*", help=sections_help)
    parser.add_argument("--runs", type=int, help=f"default: 3 in {', '.join(RUN_COUNTS)}, else 1")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of rows")
    parser.add_argument("--write", action="store_true", help="put the tables into docs/")
    arguments = parser.parse_intermixed_args()
    if unknown_sections := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {', '.join(sorted(unknown_sections))}")
    arguments.directory.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.directory)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    import_directories = BENCHMARKS_DIRECTORY, *BENCHMARKS_DIRECTORY.parents[:2]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, import_directories))
    for name in arguments.sections or default_sections:
        runner = BenchmarkRunner(arguments.runs or RUN_COUNTS.get(name, 1), arguments.scale)
        publish_table(name, SECTIONS[name](runner), arguments.write)


if __name__ == "__main__":
    main()
