"""Stands in for SGLang's compiled kernels, whose CPU build is not on PyPI.

On a processor without AMX, SGLang imports a few of them by name and then computes with plain torch.
"""


class _Absent:
    def __init__(self, name):
        self._name = name

    def __call__(self, *arguments, **options):
        raise RuntimeError(f"SGLang called its kernel {self._name}, which the stand-in lacks")


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Absent(name)
