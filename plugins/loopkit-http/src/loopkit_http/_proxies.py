"""Picks a URL's proxy from the environment.

aiohttp's `trust_env` would also send the logins in ~/.netrc, and use two threads for each request.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL

from loopkit import ActionError
from loopkit_http._url import Login


@dataclass(frozen=True)
class Proxy:
    variable: str
    url: URL
    login: Login | None = field(repr=False)

    def __str__(self) -> str:
        return f"the proxy {self.url} of {self.variable}"


class Proxies:
    """The proxy variables, as they are when this is made."""

    def __init__(self) -> None:
        self._variables = getproxies_environment()
        self._networks: list[IPv4Network | IPv6Network] = []
        self._domains: set[str] = set()
        for entry in self._variables.pop("no", "").lower().replace(",", " ").split():
            try:
                self._networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._domains.add(entry.removeprefix("*.").strip("."))

    def find(self, url: URL) -> Proxy | None:
        """Raises `ActionError` for a proxy that cannot be used, rather than go round it."""
        scheme = url.scheme if url.scheme in self._variables else "all"
        if scheme not in self._variables or self._is_exempt(url):
            return None
        return _parse(f"{scheme.upper()}_PROXY", self._variables[scheme].strip())

    def _is_exempt(self, url: URL) -> bool:
        labels = (url.host_subcomponent or "").lower().split(".")
        domains = [".".join(labels[start:]) for start in range(len(labels))]
        if not self._domains.isdisjoint(["*", *domains, *(f"{it}:{url.port}" for it in domains)]):
            return True
        with suppress(ValueError):
            return any(ip_address(url.host or "") in network for network in self._networks)
        return False


def _parse(variable: str, value: str) -> Proxy:
    # The value may hold a password, so no message quotes it.
    with suppress(ValueError):
        url = URL(value if "://" in value else f"http://{value}")
        if url.scheme in ("http", "https") and url.raw_path_qs == "/" and not url.fragment:
            user, password = url.raw_user or "", url.raw_password or ""
            return Proxy(
                variable, url.origin(), Login(user, password) if user or password else None
            )
    raise ActionError(
        f"{variable} is not the URL of an HTTP proxy, such as http://user:password@proxy:3128. "
        "Mend it, percent-encoding any / ? or # in the password, or list the host in NO_PROXY.",
        retry=False,
    )
