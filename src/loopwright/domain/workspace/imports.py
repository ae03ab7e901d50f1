"""Finds the declared package that code imports by some name."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from loopwright.domain.workspace.manifests.project import Dependency, Project

_DECORATION = re.compile(r"^(?:python-|py-?|django-)|-(?:python|py|binary)$")
_MODULES = {
    "pillow": "pil",
    "beautifulsoup4": "bs4",
    "scikit-learn": "sklearn",
    "scikit-image": "skimage",
    "opencv-python": "cv2",
    "attrs": "attr",
    "gitpython": "git",
    "grpcio": "grpc",
    "protobuf": "google",
    "djangorestframework": "rest-framework",
    "mysqlclient": "mysqldb",
    "dnspython": "dns",
}


def declaring(name: str, projects: Sequence[Project]) -> Project | None:
    """Return the project that declares the package, with a `command` that is sure to install it."""
    for project in projects:
        for dependency in (each for each in project.dependencies if _provides(each, project, name)):
            if dependency.purpose != "other" or project.language != "python":
                return project
            pip = {"uv": "uv pip", "poetry": "poetry run pip"}.get(project.manager, "pip")
            steps = (project.command, f"{pip} install {shlex.quote(dependency.text)}")
            return replace(project, command=" && ".join(filter(None, steps)))
    return None


def _provides(dependency: Dependency, project: Project, name: str) -> bool:
    if project.language != "python":
        return dependency.name == name
    # A requirement with a marker may rightly be absent, and then the import is what is wrong.
    package, module = dependency.name, name.lower().replace("_", "-")
    return ";" not in dependency.text and module in (
        package,
        _DECORATION.sub("", package),
        _MODULES.get(package),
    )
