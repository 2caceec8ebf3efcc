"""The exception that every check raises."""


class Fault(RuntimeError):
    """A mistake that a real GPU would punish or, worse, hide. `kind` names the check that caught it."""

    def __init__(self, kind: str, place: str, detail: str) -> None:
        super().__init__(kind, place, detail)
        self.kind = kind

    def __str__(self) -> str:
        return "{} in {}: {}".format(*self.args)
