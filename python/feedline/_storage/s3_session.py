"""Asks botocore where a bucket is and who we are. Its requests cost too much CPU to read with."""

import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from feedline._storage.environment import client_call, refuse_default_endpoint
from feedline._storage.files import StorageError
from feedline._storage.options import check_options
from feedline._storage.patience import Setback
from feedline._storage.urls import shown

_CLIENT_OPTIONS = """region_name endpoint_url verify use_ssl aws_access_key_id
    aws_secret_access_key aws_session_token"""
# The texts of botocore's other errors may quote what a credential process has printed.
_QUOTED = """ProfileNotFound PartialCredentialsError ConfigParseError InvalidConfigError
    UnauthorizedSSOTokenError SSOTokenLoadError InvalidRegionError MissingDependencyException
    InvalidS3AddressingStyleError FileNotFoundError PermissionError"""
LOGIN_REMEDY = (
    "give this host credentials as the AWS CLI takes them (variables, a profile or a role), "
    "or for a public bucket pass storage_options={'anon': True}"
)


class Bucket(NamedTuple):
    origin: str
    path: str  # With no slash at its end, and empty if the host names the bucket.
    region: str


class Keys(NamedTuple):
    """As botocore's signer takes them."""

    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "Keys(...)"


class _Located(Exception):
    """Stops a request of botocore's as soon as its URL is known."""


class Session:
    def __init__(self, options: Mapping[str, Any]) -> None:
        import botocore.config
        import botocore.session

        check_options(options, "s3", "storage_options for S3")
        self._options = options
        self._client = client = options.get("client_kwargs") or {}
        check_options(client, _CLIENT_OPTIONS.split(), "client_kwargs for S3")
        self._config = config = options.get("config_kwargs") or {}
        check_options(config, botocore.config.Config.OPTION_DEFAULTS, "config_kwargs for S3")
        signature = config.get("signature_version")
        self.is_anonymous = bool(options.get("anon")) or isinstance(
            signature, type(botocore.UNSIGNED)
        )
        if not self.is_anonymous and signature not in (None, "s3v4", "v4"):
            raise StorageError("'signature_version' in config_kwargs can only be 's3v4'")
        self._lock = threading.Lock()
        self._buckets: dict[str, Bucket] = {}
        self._clients: dict[str | None, Any] = {}
        self._credentials: Any = None
        with _Explained():
            self._session = self._open()
            self.verify = client.get("verify")
            if self.verify is None:
                self.verify = self._session.get_config_variable("ca_bundle") or None
        self.proxies = config.get("proxies")

    def _open(self) -> Any:
        import botocore.session

        session = botocore.session.Session(profile=self._options.get("profile"))
        if region := os.environ.get("AWS_REGION"):  # The CLI reads it, and botocore does not.
            session.set_config_variable("region", region)
        return session

    def bucket(self, name: str, region: str | None = None) -> Bucket:
        """With `region`, it is there from now on."""
        if region is None and (known := self._buckets.get(name)):
            return known
        with self._lock, _Explained():
            if region is not None or name not in self._buckets:
                self._buckets[name] = self._locate(name, region)
            return self._buckets[name]

    def _locate(self, name: str, region: str | None) -> Bucket:
        import botocore.config
        import botocore.exceptions

        if name.endswith("--x-s3"):
            raise StorageError(f"{name!r} is a directory bucket (S3 Express), which is not read")
        if region not in self._clients:
            given = self._options.get("endpoint_url") or self._client.get("endpoint_url")
            self._clients[region] = self._session.create_client(
                "s3",
                region_name=region or self._client.get("region_name"),
                endpoint_url=given,
                use_ssl=self._client.get("use_ssl", self._options.get("use_ssl", True)),
                config=botocore.config.Config(
                    **{**self._config, "signature_version": botocore.UNSIGNED}
                ),
            )
            self._clients[region].meta.events.register("before-call.s3.GetObject", _stop)
        client = self._clients[region]
        url = ""
        try:
            client.get_object(Bucket=name, Key="k")
        except _Located as located:
            url = located.args[0]
        except botocore.exceptions.ParamValidationError:
            raise StorageError(f"{shown('x://' + name)[4:]!r} is not a bucket's name") from None
        place = urlsplit(url)
        is_amazon = (place.hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn"))
        is_named = self._options.get("endpoint_url") or self._client.get("endpoint_url")
        variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
        if is_amazon and not is_named and not any(map(os.environ.get, variables)):
            refuse_default_endpoint(*variables)
        region = client.meta.region_name
        return Bucket(
            f"{place.scheme}://{place.netloc.rpartition('@')[2]}",
            place.path.removesuffix("/k"),
            "us-east-1" if region in (None, "aws-global") else region,
        )

    def keys(self) -> Keys:
        """botocore renews those that expire."""
        with _Explained():
            if (credentials := self._credentials) is None:
                with self._lock:
                    credentials = self._credentials = self._credentials or self._find(self._session)
            return Keys(*credentials.get_frozen_credentials()[:3])

    def renew(self, refused: Keys) -> bool:
        """Looks again, since a file of credentials may have been rewritten. Are they others?"""
        with self._lock, _Explained():
            if Keys(*self._credentials.get_frozen_credentials()[:3]) == refused:
                self._credentials = self._find(self._open())
        return self.keys() != refused

    def _find(self, session: Any) -> Any:
        import botocore.credentials

        options, client = self._options, self._client
        key = options.get("key") or options.get("username") or client.get("aws_access_key_id")
        secret = (
            options.get("secret") or options.get("password") or client.get("aws_secret_access_key")
        )
        token = options.get("token") or client.get("aws_session_token")
        if key or secret or token:
            if not (isinstance(key, str) and isinstance(secret, str)):
                raise StorageError("storage_options for S3 needs both 'key' and 'secret', as text")
            return botocore.credentials.Credentials(key, secret, token)
        if (credentials := session.get_credentials()) is None:
            raise StorageError(f"found no credentials for S3; {LOGIN_REMEDY}")
        return credentials


def _stop(params: Mapping[str, Any], **_: object) -> None:
    raise _Located(params["url"])


class _Explained:
    """Turns botocore's errors into ours."""

    def __enter__(self) -> None:
        self._variables = client_call()
        self._variables.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._variables.__exit__(None, None, None)
        if isinstance(error, Exception) and not isinstance(error, StorageError | ImportError):
            raise _explain(error) from None


def _explain(error: Exception) -> Exception:
    from botocore import exceptions

    name = type(error).__name__
    may_pass = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
    if isinstance(error, exceptions.ClientError):
        name = str(error.response.get("Error", {}).get("Code", name))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        may_pass = status >= 500 or status == 429 or name in ("Throttling", "IDPCommunicationError")
    elif isinstance(error, exceptions.CredentialRetrievalError):
        name = f"{name} from {error.kwargs.get('provider')}"
        may_pass = error.kwargs.get("provider") == "container-role"
    if may_pass and not isinstance(error, exceptions.SSLError):
        return Setback("the service that gives AWS credentials", name, has_answered=False)
    if isinstance(error, ValueError) and "endpoint" in str(error).lower():
        return StorageError("the S3 endpoint must have the form https://HOST or http://HOST:PORT")
    cause = str(error) if name in _QUOTED.split() else name
    return StorageError(f"this host's AWS settings do not work ({cause}); {LOGIN_REMEDY}")
