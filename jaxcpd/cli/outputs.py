"""Where results go: checked before the fit, and written after it."""

import contextlib
import itertools
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jaxcpd as cpd
from jaxcpd.io.export import is_table_name
from jaxcpd.studies.base import Study
from jaxcpd.studies.bootstrap import Bootstrap


class Outputs(NamedTuple):
    out: Path | None
    report: Path | None
    csv: Path | None
    classes: Any = None

    @property
    def paths(self) -> dict[str, Path]:
        """Those that are given, by flag."""
        given = {"--out": self.out, "--report": self.report, "--csv": self.csv}
        return {flag: path for flag, path in given.items() if path is not None}

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse what cannot be written, or would overwrite an input or another output."""
        given = self.paths
        for (flag, path), (other, second) in itertools.permutations(given.items(), 2):
            # A file may lie in the folder of tables, unless a table could take its place.
            beside = other == "--csv" and not is_table_name(_real(path).name)
            if _same(path, second) or (_inside(path, second) and not beside):
                raise ValueError(f"{flag} and {other} would both write {str(path)!r}. Change one.")
        for flag, path in given.items():
            tables = flag == "--csv"
            for target in [path, *(_tables_in(path) if tables else ())]:
                _check_apart(flag, target, inputs)
                if not self._is_in_new_folder(target):
                    _check_writable(flag, target, folder=tables and target is path)

    def _is_in_new_folder(self, path: Path) -> bool:
        """Whether its folder is yet to be made for the tables, which is checked by itself."""
        if self.csv is None or path is self.csv or path.parent.exists():
            return False
        return _real(path).parent in (_real(self.csv), *_real(self.csv).parents)

    def write(
        self, result: cpd.Result, words: str, data: Any = None, studies: Sequence[Study] = ()
    ) -> None:
        """The result is saved first, so that no later failure loses it."""
        written = []
        try:
            if self.csv is not None:
                self.csv.mkdir(parents=True, exist_ok=True)
            if self.out is not None:
                result.save(self.out)
                written.append(f"Saved the result in {self.out}.")
            if self.csv is not None:
                drawn = [own for own in studies if isinstance(own, Bootstrap)]
                count = len(result.to_csv(self.csv)) + sum(len(b.to_csv(self.csv)) for b in drawn)
                written.append(f"Wrote {count} tables in {self.csv}.")
            if self.report is not None:
                import matplotlib

                matplotlib.use("agg")
                result.report(self.report, data, list(studies), classes=self.classes)
                written.append(f"Wrote the report {self.report}.")
        finally:
            print("\n".join([words, "", *written]).rstrip())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else _real(a) == _real(b)


def _inside(path: Path, folder: Path) -> bool:
    above = {*_real(path).parents, *(_real(path.parent) / path.name).parents}
    return any(_same(parent, folder) for parent in above)


def _tables_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.glob("*") if is_table_name(path.name))


def _check_apart(flag: str, path: Path, inputs: Sequence[Path]) -> None:
    for source in inputs:
        members = source.rglob("*") if path.is_file() and source.is_dir() else ()
        if _same(path, source):
            relation = "is"
        elif _inside(path, source) or any(_same(path, member) for member in members):
            relation = "is inside"
        else:
            continue
        raise ValueError(
            f"{flag} {str(path)!r} {relation} the input {str(source)!r}. Choose another path."
        )


def _check_writable(flag: str, path: Path, folder: bool) -> None:
    what, real = f"{flag} {str(path)!r}", _real(path)
    if path.exists() and path.is_dir() != folder:
        raise ValueError(f"{what} is {'not ' * folder}a folder. Choose another path.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"{what} is read-only. Choose another path.")
    if path.exists() and not (folder or path.is_file()):
        return  # A pipe or a device.
    # A folder of tables is made along with those above it.
    home = next(p for p in (real, *real.parents) if p.exists()) if folder else real.parent
    try:
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # A loop of links fails here.
        # On Windows, `tempfile` tries for ever in a folder that it cannot write (CPython 66305).
        (probe := home / f".{uuid.uuid4().hex}").touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise ValueError(
            f"{what} cannot be written in {str(home)!r}: {error.strerror}. Choose another path."
        ) from None
