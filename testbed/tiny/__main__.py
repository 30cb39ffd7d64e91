import argparse

from testbed.tiny import CHECKPOINTS, checkpoint

parser = argparse.ArgumentParser(description="Build tiny checkpoints and print their folders.")
parser.add_argument("names", nargs="*", default=CHECKPOINTS, metavar="NAME")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
for name in arguments.names:
    if name not in CHECKPOINTS:
        parser.error(f"{name} is not one of {', '.join(CHECKPOINTS)}")
    print(checkpoint(name, arguments.seed))
