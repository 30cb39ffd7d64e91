"""`--engine-args`, parsed by the engine's own options."""

import argparse
from typing import NoReturn

from omnipipe.protocol.errors import StartError, bad_settings


class EngineArgumentParser(argparse.ArgumentParser):
    def __init__(self, prog: str, allow_abbrev: bool = True) -> None:
        super().__init__(prog, add_help=False, allow_abbrev=allow_abbrev)

    def error(self, message: str) -> NoReturn:
        raise bad_arguments(self.prog, message)


def bad_arguments(engine: str, message: str) -> StartError:
    return bad_settings(f"--engine-args for {engine}: {message}")
