"""The proxy and the certificates for clients that are built on requests, which comes with their extras."""

from typing import Any

from requests import Session
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from undermap.sources.network import certificate_file, obstacle, proxy_for, require_valid_proxy


def adapted(session: Session, **retries: Any) -> Session:
    """The session, which will retry as urllib3's ``Retry(**retries)`` does."""
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(max_retries=_Retry(**retries)))
    return session


class _Adapter(HTTPAdapter):
    def send(self, request: Any, *arguments: Any, **settings: Any) -> Any:
        require_valid_proxy(request.url)
        # requests does not heed SSL_CERT_FILE, nor a proxy that has a password and no scheme.
        settings["verify"] = certificate_file() or settings.get("verify", True)
        if settings.get("proxies") and (proxy := proxy_for(request.url)):
            settings["proxies"] = {"all": proxy}
        return super().send(request, *arguments, **settings)


class _Retry(Retry):
    def increment(self, *arguments: Any, **facts: Any) -> Any:
        if (error := facts.get("error")) and (found := obstacle("https://host", error)) and not found.may_pass:
            raise error
        return super().increment(*arguments, **facts)
