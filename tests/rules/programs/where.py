"""Prints where each named module would come from, here and then in a child process."""

import importlib.util
import subprocess
import sys

if __name__ == "__main__":
    print(*(importlib.util.find_spec(name).origin for name in sys.argv[2:]), sep="\n", flush=True)
    if sys.argv[1] == "parent":
        subprocess.run([sys.executable, "-m", "where", "child", *sys.argv[2:]], check=True)
