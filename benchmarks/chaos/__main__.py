"""Drives runs with outside effects through every way in, while everything is made to fail."""

import argparse
import shutil
import tempfile

from benchmarks.chaos.trial import Trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 9))
    parser.add_argument("--faults", type=int, default=1250, help="for each seed")
    parser.add_argument("--pause", type=float, default=0.15, help="mean seconds between faults")
    options = parser.parse_args()
    for seed in options.seeds:
        folder = tempfile.mkdtemp()
        print(f"Seed {seed}. Its data and log are in {folder}, and stay if it fails.", flush=True)
        trial = Trial(folder, seed, options.pause)
        figures, problems = trial.run(options.faults)
        for name, count in (figures | problems).items():
            print(f"{name:<64}{count:>6}", flush=True)
        if any(problems.values()):
            raise SystemExit(1)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
