"""Throwaway certificates, from the openssl program."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    cert: Path
    key: Path


def issue(stem: Path, issuer: Identity | None = None, authority: bool = False) -> Identity:
    """A certificate for 127.0.0.1, or an authority's. With no issuer it signs itself."""
    made = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    command: list[str | Path] = ["openssl", "req", "-x509", "-noenc", "-days", "2"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={stem.name}"]
    command += ["-out", made.cert, "-keyout", made.key]
    if issuer:
        command += ["-CA", issuer.cert, "-CAkey", issuer.key]
    if authority:
        command += ["-addext", "keyUsage=critical,keyCertSign"]
    else:
        command += ["-addext", "basicConstraints=critical,CA:FALSE"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    return made
