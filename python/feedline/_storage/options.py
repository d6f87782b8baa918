"""Shares a source's storage_options out among its stores, so that none gets another's secret."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from feedline._storage.files import StorageError

_NAMES = {
    "s3": """anon key secret token username password profile endpoint_url client_kwargs
        config_kwargs requester_pays use_ssl""",
    "gs": "token anon project endpoint_url requester_pays",
    "hf": "token endpoint",
    "web": "headers client_kwargs Authorization authorization",
}
_TAKEN = {kind: set(names.split()) for kind, names in _NAMES.items()}
KNOWN = set().union(*_TAKEN.values())
_WEB_CLIENT = ("headers", "trust_env")
# They tune fsspec's own buffers and caches, and say nothing about what is read.
_TUNING = """block_size cache_type default_block_size default_cache_type default_fill_cache
    listings_expiry_time skip_instance_cache use_listings_cache"""
_UNSHARED = {
    "token": "give S3's as 'aws_session_token' in client_kwargs, and the Hub's in HF_TOKEN",
    "endpoint_url": "give S3's in client_kwargs, and Google's in STORAGE_EMULATOR_HOST",
}


def options_for(kind: str, options: Mapping[str, Any], in_use: Collection[str]) -> dict[str, Any]:
    """Without other stores' options. Those that no store knows stay, for this one to judge."""
    takers = {name: {it for it in _TAKEN if name in _TAKEN[it]} for name in options}
    if "token" in options:
        takers["token"] = _takers_of(options["token"])
    if isinstance(client := options.get("client_kwargs"), Mapping):
        is_web = kind == "web"
        own = {name: it for name, it in client.items() if (name in _WEB_CLIENT) == is_web}
        options = {**options, "client_kwargs": own}
        if any(name.startswith("aws_") for name in client):
            in_use = [*in_use, "s3"]
    meant = {kind, *in_use}.union(*(it for it in takers.values() if len(it) == 1))
    for name, remedy in _UNSHARED.items():
        if options.get(name) and kind in takers[name] and len(both := takers[name] & meant) > 1:
            schemes = " or ".join(f"{it}://" for it in sorted(both))
            raise StorageError(f"{name!r} in storage_options may be for {schemes}; {remedy}")
    if kind in ("s3", "gs") and "endpoint" in options and takers.get("token") != {"hf"}:
        # To pass over a slip for endpoint_url would be to ask the provider's public store.
        raise StorageError(
            f"'endpoint' in storage_options is the Hub's, and {kind}:// takes 'endpoint_url'; "
            "for a source that reads both, set HF_ENDPOINT"
        )
    return {name: it for name, it in options.items() if kind in takers[name] or name not in KNOWN}


def _takers_of(token: object) -> set[str]:
    if token is None:
        return set()
    if isinstance(token, bool) or (isinstance(token, str) and token.startswith("hf_")):
        return {"hf"}
    if (
        not isinstance(token, str)
        or token in ("anon", "cloud", "google_default")
        or token.startswith("ya29.")
        or token.endswith(".json")
        or os.path.isfile(os.path.expanduser(token))
    ):
        return {"gs"}
    return {"s3", "gs", "hf"}


def check_options(options: Any, known: Collection[str] | str, what: str) -> None:
    """`known` is the names, or a kind of store."""
    known = _TAKEN[known] if isinstance(known, str) else known
    if not isinstance(options, Mapping):
        raise StorageError(f"{what} must be a dict, got a {type(options).__name__}")
    for name in options:
        if name not in known and name not in _TUNING.split():
            raise StorageError(
                f"{what} has {name!r}, which is not understood; it takes {', '.join(sorted(known))}"
            )
