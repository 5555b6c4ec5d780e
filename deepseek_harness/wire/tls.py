"""One TLS context for clients, which behaves alike on every version of Python."""

import os
import ssl
from typing import NamedTuple

BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class TlsSettingError(OSError):
    """A certificate or key file cannot be used."""


class TlsFiles(NamedTuple):
    authority: str | None = None
    certificate: str | None = None
    key: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return f"TlsFiles({self.authority!r}, {self.certificate!r})"


def client_context(files: TlsFiles) -> ssl.SSLContext:
    """Certificates and host names are always checked. Named authorities add to the system's."""
    # Not `create_default_context`: that obeys SSLKEYLOGFILE, and from Python 3.13 on it refuses
    # the sloppy authorities that inspecting proxies use.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_default_certs()
    setting, path = "", ""
    try:
        bundles = {
            "ca_file": files.authority,
            **{name: os.environ.get(name) for name in BUNDLE_VARIABLES},
        }
        for setting, path in bundles.items():  # noqa: B007
            if path:
                _add_authority(context, path)
        if path := files.certificate:
            setting = "client_cert (with its key and password)"
            context.load_cert_chain(path, files.key, files.password or "")  # or it would prompt
    except OSError as error:
        cause = (
            "it is not in PEM form, or does not fit"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise TlsSettingError(f"Cannot use {path}, which {setting} names: {cause}.") from error
    return context


def _add_authority(context: ssl.SSLContext, path: str) -> None:
    if os.path.isdir(path):
        context.load_verify_locations(capath=path)
    elif path.lower().endswith((".cer", ".der", ".crt")) and (data := _head(path))[:1] == b"0":
        context.load_verify_locations(cadata=data)  # as Windows exports it
    else:
        context.load_verify_locations(path)


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(1 << 20)
