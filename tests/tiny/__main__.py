import argparse

from tests.tiny import FAMILIES, checkpoint

parser = argparse.ArgumentParser(description="Build tiny checkpoints and print their folders.")
parser.add_argument("families", nargs="*", default=FAMILIES, metavar="FAMILY")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
for family in arguments.families:
    if family not in FAMILIES:
        parser.error(f"{family} is not one of {', '.join(FAMILIES)}")
    print(checkpoint(family, arguments.seed))
