"""A company's proxy and certificate authority: the settings that every client takes, and the faults that are theirs."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
lazy import ssl
lazy from urllib.request import getproxies, proxy_bypass

from undermap.core.errors import InputError, ServiceError

_UNTRUSTED = r"InvalidCertificate\(\s*(\w+)|certificate verify failed: ([\w ]+)|SSL[ :].*certificate[^:]*: ([\w ]+)"
# In the words of obstore, requests and GDAL: what the proxy did, and whether trying again may help.
_PROXY_FAULTS = {
    r"ProxyAuthRequired|(?:failed:|code:|response) 407": (
        "wants a name and password, or refuses those given. Write it as http://NAME:PASSWORD@HOST:PORT",
        False,
    ),
    r"unsupported scheme|SOCKS support|ProxySchemeUnknown": ("is not an HTTP proxy", False),
    r"(?:Tunnel connection failed:|tunnel failed, response) 4(?!08|29)": ("refuses to connect to this host", False),
    r"TunnelUnsuccessful|[Tt]unnel (?:connection )?failed": ("refuses or fails to connect to this host", True),
    r"ConnectFailed|Tunnel\w*Eof|connect to proxy|resolve proxy|Failed to connect to .* via": ("does not answer", True),
}


class BlockedError(ServiceError):
    """Nothing can be read from the host, so no other file is worth trying."""


class Obstacle(NamedTuple):
    reason: str
    may_pass: bool


def proxy_for(url: str) -> str | None:
    """The proxy that the environment, or else the system, sets for this address. It may hold a password."""
    parts = urlsplit(url)
    proxy = (proxies := getproxies()).get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_name(url: str) -> str | None:
    """The same without its password, however that is spelt."""
    return (proxy := proxy_for(url)) and f"{proxy.partition('://')[0]}://{re.split('@|://', proxy)[-1].rstrip('/')}"


def require_valid_proxy(url: str) -> None:
    """The clients would go around a malformed proxy, or repeat its password."""
    if (proxy := proxy_for(url)) and not re.fullmatch(r"\w+://([^/?#\s]*@)?([\w.-]+|\[[\w:]+])(:\d{1,5})?/?", proxy):
        raise InputError(
            f"{urlsplit(url).scheme.upper()}_PROXY is not a valid address of a proxy. Write it as http://HOST:PORT or "
            "http://NAME:PASSWORD@HOST:PORT, with any / ? # or space in the password as %2F %3F %23 or %20."
        )


def certificate_file() -> str | None:
    """The authorities to trust, if the user names any."""
    return _readable(path) if (path := os.environ.get("SSL_CERT_FILE")) else None


@lru_cache
def _readable(path: str) -> str:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        fault = "holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else "cannot be read"
        raise InputError(f"SSL_CERT_FILE names {path}, which {fault}. Correct it, or unset it.") from None
    return path


def share_certificates_with_gdal() -> None:
    """A VRT may have sources on the web. GDAL would heed SSL_CERT_FILE, but rasterio puts its own list first."""
    if Path(path := os.environ.get("SSL_CERT_FILE", "")).is_file():
        os.environ["GDAL_CURL_CA_BUNDLE"] = path


def obstacle(url: str, error: BaseException) -> Obstacle | None:
    """What the proxy or a certificate had to do with a client's error, if anything."""
    text, proxy = str(error), proxy_name(url)
    if found := re.search(_UNTRUSTED, text):
        file = os.environ.get("SSL_CERT_FILE")
        return Obstacle(
            f"the host's certificate{f', as seen through the proxy {proxy},' if proxy else ''} is not trusted "
            f"({found[found.lastindex or 0].strip()}). If your network has its own certificate authority, "
            + (f"add it to {file}, which SSL_CERT_FILE names" if file else "set SSL_CERT_FILE to its PEM file"),
            False,
        )
    for pattern, (fault, may_pass) in _PROXY_FAULTS.items():
        if proxy and re.search(pattern, text):
            variable = f"{urlsplit(url).scheme.upper()}_PROXY"
            return Obstacle(f"the proxy {proxy} {fault}. {variable} sets it, and NO_PROXY exempts hosts", may_pass)
    return None


def raise_if_blocked(subject: object, error: BaseException, url: str = "https://host") -> None:
    if found := obstacle(url, error):
        raise BlockedError(f"Could not read {subject}: {found.reason}.") from None


def through_proxy(url: str) -> str:
    """Words to follow any other fault, which may yet be the proxy's."""
    return f", through the proxy {proxy}" if (proxy := proxy_name(url)) else ""
