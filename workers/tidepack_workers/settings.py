"""All settings. They come from TIDEPACK_* variables first, and then from the YAML file that TIDEPACK_CONFIG names."""

import os
import re
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic.alias_generators import to_camel, to_snake
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from tidepack.adapters.aws import ZONAL_LABELS
from tidepack.manifests.common import at
from tidepack.manifests.crds.strict import suggestion
from tidepack.manifests.files.documents import parse, read_text
from tidepack.model.base import InputError
from tidepack.stages.settings import PipelineSettings

CONFIG_VARIABLE = "TIDEPACK_CONFIG"


class Settings(BaseSettings, PipelineSettings):
    model_config = SettingsConfigDict(env_prefix="TIDEPACK_", env_ignore_empty=True, frozen=True, extra="forbid")

    cluster_name: str = Field("", description="The EKS cluster. Workers that call AWS need it.")
    region: str = Field("", description="The AWS region, if the environment does not name it.")
    interruption_queue: str = Field("", description="The SQS queue of interruption events; empty turns them off.")
    price_file: str = Field("", description="A CSV of prices that override AWS's.")
    namespace: str = Field("tidepack", description="Where the watchers' Lease and the pause ConfigMap are kept.")
    kubeconfig: str = Field("", description="A kubeconfig file. Empty means the pod's own account, or $KUBECONFIG.")
    simulator_url: str = Field("", description="Use the simulated cluster and cloud at this address instead.")

    redis_url: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379/0"),
        description="`redis://`, `rediss://`, or `sentinel://host:port,host:port/db` (`sentinels://` with TLS).",
    )
    redis_password: SecretStr = Field(SecretStr(""), description="Redis's password, if it is not in the URL.")
    redis_sentinel_master: str = Field("mymaster", description="The name under which Sentinel knows the master.")
    redis_sentinel_password: SecretStr = Field(SecretStr(""), description="The Sentinels' own password.")
    redis_ca_file: str = Field("", description="The CA bundle for TLS, if the system's does not do.")
    redis_prefix: str = Field(
        "tidepack", pattern=r"^[\w-]+$", description="Starts every key, so that installations can share a Redis."
    )
    stream_length: int = Field(50_000, ge=100, description="Entries kept of mirror changes, and of confirmations.")

    lease_seconds: int = Field(15, ge=2, description="A standby watcher takes over so long after the leader's end.")
    listen_address: str = Field("127.0.0.1", description="Where metrics, Flower and the simulator listen.")
    metrics_port: int = Field(8080, ge=0, le=65535, description="The watcher's /metrics; 0 turns it off.")
    heartbeat_file: str = Field("", description="A file that a process touches while it is well, for probes.")
    flower_port: int = Field(5555, ge=1, le=65535, description="Flower's port.")
    flower_user: str = Field("admin", description="Flower's login.")
    flower_password: SecretStr = Field(SecretStr(""), description="Flower's password. It does not start without one.")
    flower_read_only: bool = Field(True, description="Whether Flower refuses to control workers and tasks.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least level logged.")

    @field_validator("similar_ignored_labels")
    @classmethod
    def _with_the_clouds_own(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(labels + ZONAL_LABELS))

    @field_validator("redis_url")
    @classmethod
    def _known_scheme(cls, url: SecretStr) -> SecretStr:
        if not re.match(r"(redis|sentinel)s?://[^/]", url.get_secret_value()):
            raise ValueError("it must start with redis://, rediss://, sentinel:// or sentinels://")
        return url

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings() -> Settings:
    path = os.environ.get(CONFIG_VARIABLE, "")
    values: dict[str, Any] = {}
    if path:
        with at(path):
            for document in filter(None, parse(read_text(path))):
                if not isinstance(document, dict):
                    raise InputError("settings are a map of names to values")
                values |= {to_snake(name): value for name, value in document.items()}
            for name in values.keys() - Settings.model_fields.keys():
                known = [to_camel(field) for field in Settings.model_fields]
                raise InputError(f"{to_camel(name)}: unknown setting{suggestion(to_camel(name), known)}")
    try:
        return Settings(**values)
    except SettingsError as error:
        raise InputError(f"{error}; lists and maps in variables are JSON") from None
    except ValidationError as error:
        first = error.errors()[0]  # its value stays out of the message: it may be a secret
        name = str(first["loc"][0])
        variable = f"TIDEPACK_{name.upper()}"
        place = variable if os.environ.get(variable) else f"{path}: {to_camel(name)}"
        raise InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
