"""The `weft` command of the server's wheel. It is apart from the client, which imports slowly."""

import os
import signal
import sys

PROGRAM = os.path.join(os.path.dirname(__file__), "weft")
# runtime/hub/environment.cc reads these.
BUNDLE_VARIABLES = "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"
# The bundled libcurl knows only the first.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora, Red Hat
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)


def find_certificates() -> str | None:
    """The system's bundle comes first, since it may hold a company's own authority."""
    for bundle in SYSTEM_BUNDLES:
        if os.path.isfile(bundle):
            return bundle
    try:
        import certifi
    except ImportError:  # After `pip install --no-deps`, everything but HTTPS still works.
        return None
    return str(certifi.where())


def main() -> None:
    if not any(map(os.environ.get, BUNDLE_VARIABLES)) and (bundle := find_certificates()):
        os.environ["SSL_CERT_FILE"] = bundle
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, [PROGRAM, *sys.argv[1:]])
