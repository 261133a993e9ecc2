"""A job's folder on a cluster, and the copying of files to and from it. It needs only tar and coreutils there."""

import base64
import hashlib
import io
import shlex
import shutil
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from llm_studio.engines.shell import Shell, StreamHandler, quote_path
from llm_studio.errors import RunError
from llm_studio.export.archive import Files
from llm_studio.models.model_hash import file_sha256
from llm_studio.records.clusters import REMOTE_FOLDER_PREFIX, RemoteJob
from llm_studio.utils.files import atomic_write
from llm_studio.utils.wording import comma_list

_LINKED_FROM_BYTES = 2**20
# Prints the number of each file that differs. A large one is linked from another of the studio's folders if it can be.
_FIND_MISSING = f"""
matches() {{ [ -f "$1" ] && [ "$(sha256sum < "$1")" = "$2  -" ]; }}
check() {{
    matches "$2" "$3" && return
    for other in ../{REMOTE_FOLDER_PREFIX}*; do
        [ "$4" -ge {_LINKED_FROM_BYTES} ] && grep -qsxF -- "$3  $2" "$other/SHA256SUMS" || continue
        mkdir -p -- "$(dirname -- "$2")" && ln -f -- "$other/$2" "$2" 2> /dev/null && matches "$2" "$3" && return
    done
    echo "$1"
}}
"""
# Prints a line for a file, of which we have the first $2 bytes with the hash $3: what follows them, or else all of it.
_SEND_CHANGES = """
send() {
    { exec 3< "$1"; } 2> /dev/null || { echo gone; return; }
    if [ "$(head -c "$2" <&3 | sha256sum)" = "$3  -" ]; then
        printf 'rest '; base64 -w 0 <&3
    else
        printf 'all '; base64 -w 0 < "$1" || true
    fi
    echo
}
ls . run > /dev/null 2>&1 || true  # On NFS, this renews what is known of the files in them.
"""


class RemoteFolder:
    def __init__(self, remote: RemoteJob) -> None:
        self.connect(remote)

    def connect(self, remote: RemoteJob) -> None:
        self.shell, self._quoted = Shell(remote.cluster), quote_path(remote.path)

    def run(self, script: str, *, with_setup: bool = False, write_input: StreamHandler | None = None) -> str:
        return self.shell.run(f"cd -- {self._quoted}\n{script}", with_setup=with_setup, write_input=write_input)

    def has(self, pattern: str = ".") -> bool:
        """Returns whether a glob of ours matches. A file system that fails looks as if it did not."""
        return bool(self.shell.run(f"ls -d -- {self._quoted}/{pattern} 2> /dev/null || true"))

    def read(self, name: str, size: int = 20_000) -> str:
        """Returns the end of a text file, or nothing if it is missing."""
        return self.shell.run(f"tail -c {size} {self._quoted}/{shlex.quote(name)} 2> /dev/null || true")

    def remove(self) -> None:
        self.shell.run(f"rm -rf -- {self._quoted}")

    def upload(self, files: Files) -> None:
        """Makes the folder, which only the user can enter, and sends the files that it lacks. Each is then checked."""
        hashes = {name: _sha256(content) for name, content in files.items()}
        self.shell.run(f"mkdir -p -m 700 -- {self._quoted}")

        def find_missing(names: list[str]) -> list[str]:
            checks = (f"check {n} {shlex.quote(x)} {hashes[x]} {_size(files[x])}" for n, x in enumerate(names))
            return [names[int(number)] for number in self.run("\n".join([_FIND_MISSING, *checks])).split()]

        if missing := find_missing(list(files)):
            self.run("tar -xmo -f -", write_input=lambda stream: _write_tar(stream, {x: files[x] for x in missing}))
            if damaged := find_missing(missing):
                raise RunError(f"These files arrived with other hashes: {comma_list(damaged)}. Resume to try again.")
        sums = "".join(f"{digest}  {name}\n" for name, digest in hashes.items())
        self.run(f"printf %s {shlex.quote(sums)} > SHA256SUMS")

    def mirror(self, copies: Mapping[str, Path]) -> dict[str, bytes | None]:
        """Updates copies of small or growing files. Returns what is new in each, or None for one that is missing."""
        known = {name: path.read_bytes() if path.is_file() else b"" for name, path in copies.items()}
        calls = (f"send {shlex.quote(name)} {len(old)} {_sha256(old)}" for name, old in known.items())
        lines, changes = self.run("\n".join([_SEND_CHANGES, *calls])).splitlines(), dict[str, bytes | None]()
        for (name, path), line in zip(copies.items(), lines, strict=True):
            kind, _, encoded = line.partition(" ")
            if kind == "gone":
                changes[name] = None
            elif (content := base64.b64decode(encoded)) or kind == "all":
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") if kind == "rest" and known[name] else atomic_write(path, durable=False) as file:
                    file.write(content)
                changes[name] = content
        return changes

    def download(self, subfolder: str, target: Path, is_wanted: Callable[[str], bool]) -> None:
        """Makes `target` a copy of a subfolder's wanted files, each checked by its hash. It keeps those that it has."""
        enter = f"cd -- {self._quoted}/{subfolder}"
        listing = self.run(f"[ ! -d {subfolder} ] || find {subfolder} -type f -printf '%P\\0'").split("\0")
        names = [name for name in listing if name and is_wanted(name)]
        lines = self.shell.run(f"{enter}\nsha256sum -- {shlex.join(names)}").splitlines() if names else []
        hashes = {name: line[:64] for name, line in zip(names, lines, strict=True)}
        for path in filter(Path.is_file, list(target.rglob("*"))):
            if hashes.get(str(path.relative_to(target))) != file_sha256(path):
                path.unlink()
        if missing := [name for name in names if not (target / name).is_file()]:
            script = f"{enter}\ntar -c --hard-dereference -f - -- {shlex.join(missing)}"
            self.shell.run(script, read_output=lambda stream: _read_tar(stream, target, missing))
        if damaged := [x for x in missing if not (target / x).is_file() or file_sha256(target / x) != hashes[x]]:
            raise RunError(f"These files came back with other hashes: {comma_list(damaged)}.")


def _sha256(content: Path | bytes) -> str:
    return file_sha256(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()


def _size(content: Path | bytes) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _write_tar(stream: IO[bytes], files: Files) -> None:
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = _size(content)
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                archive.addfile(member, file)


def _read_tar(stream: IO[bytes], target: Path, names: list[str]) -> None:
    """Writes the plain files that were asked for, and no others, whatever the archive holds."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.name in names and member.isreg() and (content := archive.extractfile(member)):
                (path := target / member.name).parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    shutil.copyfileobj(content, file)
