"""The object stores that a warehouse can lie in: how each is connected to, and in what the three differ."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from tailrace.config.clouds import AzureConfig, CloudConfig, GcsConfig, S3Config
from tailrace.errors import ConfigError

Store = S3Store | GCSStore | AzureStore

REQUEST_TIMEOUT = timedelta(minutes=10)
_RETRIES: Any = {
    "max_retries": 4,
    "retry_timeout": timedelta(seconds=20),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=2), "base": 2},
}
"""obstore's own retries are quick and few. They are all that a server gets which cannot be reached."""


@dataclass(frozen=True)
class Cloud:
    scheme: str
    section: str
    """Where the config has its settings."""
    variables: str
    """What is used in their place."""
    reads_from_end: bool = True
    """Whether it can send the last bytes of a file without being told the file's size."""

    @property
    def keys_remedy(self) -> str:
        return f"Check the keys under {self.section}, or {self.variables}. They must get, put, delete and list there."

    @property
    def endpoint_remedy(self) -> str:
        return f"Check that the server runs, and its address and ca_file under {self.section}."


CLOUDS = {
    S3Config: Cloud("s3", "[warehouse.s3]", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
    GcsConfig: Cloud("gs", "[warehouse.gcs]", "GOOGLE_APPLICATION_CREDENTIALS"),
    AzureConfig: Cloud("az", "[warehouse.azure]", "the AZURE_ variables", reads_from_end=False),
}


def connect(bucket: str, config: CloudConfig) -> Store:
    """What the config leaves out comes from the cloud's usual variables, and keys at last from the machine's role."""
    cloud = CLOUDS[type(config)]
    kind, endpoint, settings = _settings(config)
    client: Any = {"allow_http": endpoint.startswith("http://"), "timeout": REQUEST_TIMEOUT, "read_timeout": "60s"}
    given = {name: value for name, value in settings.items() if value}
    try:
        if config.ca_file:
            client["root_certificate"] = config.ca_file.read_bytes()
        return kind(bucket, client_options=client, retry_config=_RETRIES, **given)
    except OSError as error:
        raise ConfigError(f"Cannot read {config.ca_file}: {error.strerror}.") from None
    except (BaseError, ValueError):
        raise ConfigError(
            f"The settings for {cloud.scheme}://{bucket} are incomplete or invalid.",
            f"Check {cloud.section} and the files that it names, or {cloud.variables}.",
        ) from None


def _settings(config: CloudConfig) -> tuple[type[Store], str, dict[str, Any]]:
    """Return obstore's class, the endpoint if it is not the cloud's own, and the settings in obstore's words."""
    match config:
        case S3Config():
            endpoint = config.endpoint or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
            settings: dict[str, Any] = {"aws_endpoint_url_s3": endpoint, "region": config.region}
            if config.access_key:
                # As plain settings, these keys would be combined with the environment's security token.
                keys = {"access_key_id": config.access_key, "secret_access_key": config.secret_key}
                settings["credential_provider"] = lambda: keys | {"token": config.security_token, "expires_at": None}
            return S3Store, endpoint, settings
        case GcsConfig():
            endpoint = config.endpoint or _variable("GOOGLE_BASE_URL")
            return GCSStore, endpoint, {"base_url": endpoint, "service_account": str(config.service_account_file or "")}
        case AzureConfig():
            endpoint = config.endpoint or _variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
            # Without its type, a login in the environment could take the place of the config's.
            login = "access_key" if config.access_key else "sas_token" if config.sas_token else None
            settings = {"account_key": config.access_key, "sas_key": config.sas_token, "credential_type": login}
            return AzureStore, endpoint, {"endpoint": endpoint, "account_name": config.account, **settings}


def _variable(*names: str) -> str:
    return next(filter(None, map(os.getenv, names)), "")
