"""Run every benchmark, or the ones named, each in a process of its own: python benchmarks/run.py [NAME ...]"""

import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
NAMES = sorted({path.stem for path in FOLDER.glob("*.py")} - {"baseline", "hard_priors", "run", "timing"})

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark is named {unknown.pop()}: choose from {', '.join(NAMES)}")
    failed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}", flush=True)
        process = os.posix_spawn(sys.executable, [sys.executable, str(FOLDER / f"{name}.py")], os.environ)
        _, status, usage = os.wait4(process, 0)
        print(f"\npeak memory: {usage.ru_maxrss / 1024:,.0f} MB", flush=True)
        failed += [name] * bool(status)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
