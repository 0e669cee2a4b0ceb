"""How to reach a Kafka cluster. Set once, it serves every client."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from tailrace.base.plaintext import is_this_machine
from tailrace.config.values import LocalPath, Section, secret_field


class TlsConfig(Section):
    ca_file: LocalPath | None = None
    """By default, the system's authorities."""
    certificate_file: LocalPath | None = None
    key_file: LocalPath | None = None


_ExtensionName = Annotated[str, Field(pattern=r"^[A-Za-z]+$")]
_ExtensionValue = Annotated[str, Field(pattern=r"^[!-+\--\[\]-~]+$")]
"""Printable ASCII but for the comma and the backslash, which librdkafka's list would misread."""
_PASSWORD_KEYS = ("username", "password")
_OIDC_KEYS = ("token_url", "client_id", "client_secret")


class SaslConfig(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: str = secret_field(default="")
    password: str = secret_field(default="")
    token_url: str = ""
    """With OAUTHBEARER, the OIDC provider's token endpoint, which is asked with the client credentials grant."""
    client_id: str = secret_field(default="")
    client_secret: str = secret_field(default="")
    scope: str | None = None
    extensions: dict[_ExtensionName, _ExtensionValue] = Field(default_factory=dict)
    token_ca_file: LocalPath | None = None
    allow_plaintext: bool = False
    """Whether a password, a client secret or a token may go to other machines without TLS."""

    @property
    def is_oidc(self) -> bool:
        return self.mechanism == "OAUTHBEARER"

    @model_validator(mode="after")
    def _fits_mechanism(self) -> Self:
        needed = _OIDC_KEYS if self.is_oidc else _PASSWORD_KEYS
        foreign = _PASSWORD_KEYS if self.is_oidc else (*_OIDC_KEYS, "scope", "extensions", "token_ca_file")
        if missing := [key for key in needed if key not in self.model_fields_set]:
            raise ValueError(f"needs {' and '.join(missing)} for {self.mechanism}")
        if extra := [key for key in foreign if key in self.model_fields_set]:
            raise ValueError(f"takes no {' or '.join(extra)} with {self.mechanism}")
        if self.is_oidc:
            url = re.fullmatch(r"(https?)://([\w.-]+|\[[\dA-Fa-f:]+\])(:\d{1,5})?(/[!-~]*)?", self.token_url, re.ASCII)
            if not url:
                raise ValueError("has a token_url that is not an https:// URL without a login")
            if url[1] == "http" and not (self.allow_plaintext or is_this_machine(url[2].strip("[]"))):
                raise ValueError("would send its client_secret in clear. Use an https:// token_url, or allow_plaintext")
        return self

    def client_settings(self) -> dict[str, object]:
        """In the words of librdkafka, which fetches and renews tokens by itself."""
        if not self.is_oidc:
            return {"sasl.mechanism": self.mechanism, "sasl.username": self.username, "sasl.password": self.password}
        return {
            "sasl.mechanism": self.mechanism,
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.token_url,
            "sasl.oauthbearer.client.id": self.client_id,
            "sasl.oauthbearer.client.secret": self.client_secret,
            "sasl.oauthbearer.scope": self.scope,
            "sasl.oauthbearer.extensions": ",".join(map("=".join, self.extensions.items())) or None,
            "https.ca.location": self.token_ca_file or "probe",
        }


class KafkaCluster(Section):
    bootstrap_servers: str
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None
    replication_factor: int | None = Field(default=None, ge=1)
    """Of topics that Tailrace creates; by default 3, or as many as the cluster can hold."""

    def client_settings(self) -> dict[str, str]:
        """In the words of librdkafka."""
        protocol = ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")
        settings: dict[str, object] = {"bootstrap.servers": self.bootstrap_servers, "security.protocol": protocol}
        if self.tls:
            settings["ssl.ca.location"] = self.tls.ca_file or "probe"
            settings["ssl.certificate.location"] = self.tls.certificate_file
            settings["ssl.key.location"] = self.tls.key_file
        if self.sasl:
            settings |= self.sasl.client_settings()
        return {name: str(value) for name, value in settings.items() if value is not None}


class KafkaConfig(KafkaCluster):
    topic_prefix: str = Field(default="tailrace", pattern=r"^[A-Za-z0-9._-]{1,100}$")
    transport: bool = True
    """False keeps the pipeline in one process, and the cluster serves only sinks and Debezium sources."""


class MayUseKafka(Section):
    """The section of a source or a sink, either of which may rely on the shared `[kafka]` section."""

    @classmethod
    def parse(cls, given: object, info: ValidationInfo) -> Self:
        section = cls.model_validate(given, context=info.context)
        # A [kafka] section that has its own errors is absent from the data, and is reported by itself.
        if "kafka" in info.data:
            section.validate_with(info.data["kafka"])
        return section

    def validate_with(self, kafka: KafkaConfig | None) -> None:
        """Raise ValueError if this section cannot work with that one, or without one."""
