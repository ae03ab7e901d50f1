"""A package index on disk, so that tests of installs need no registry."""

import zipfile

# For `setup`: points pip at the repository's own folder.
OFFLINE_PIP = r"mkdir ~/.pip; printf '[global]\nno-index=true\nfind-links=wheels\n' > ~/.pip/pip.conf"


def add_wheel(repo, name, code):
    (repo / "wheels").mkdir(exist_ok=True)
    with zipfile.ZipFile(repo / f"wheels/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
