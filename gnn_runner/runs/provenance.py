"""The command line and the git commit from which a run was started."""

import subprocess
from dataclasses import dataclass

GIT_TIMEOUT_SECONDS = 10
_GIT_STATUS_COMMAND = (
    *("git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status"),
    *("--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"),
)
_COMMIT_HEADER = "# branch.oid "


@dataclass(frozen=True)
class Provenance:
    """The origin of a run. `result.json` stores these field names.

    Attributes:
        command: The command line in shell syntax. None for a call of the Python API.
        git_commit: The commit of the working directory. None outside a git repository.
        git_dirty: Whether a tracked file differs from that commit.
    """

    command: str | None = None
    git_commit: str | None = None
    git_dirty: bool | None = None

    def describe(self) -> str:
        """Return the known fields as one line, which is empty if there are none."""
        parts = (
            [f"Commit {self.git_commit}{' with changes' * bool(self.git_dirty)}."] if self.git_commit else []
        )
        return " ".join([*parts, f"Command: {self.command}"] if self.command else parts)


def read_provenance(command: str | None) -> Provenance:
    """Return `command` with the git state of the working directory, if git can report it."""
    try:
        process = subprocess.run(
            _GIT_STATUS_COMMAND, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return Provenance(command)
    lines = process.stdout.decode(errors="replace").splitlines()
    commits = [line.removeprefix(_COMMIT_HEADER) for line in lines if line.startswith(_COMMIT_HEADER)]
    if process.returncode or commits in ([], ["(initial)"]):
        return Provenance(command)
    return Provenance(command, commits[0], any(not line.startswith("#") for line in lines))
