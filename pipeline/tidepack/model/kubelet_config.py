"""The fields of the kubelet's configuration (v1beta1) that no plan depends on. They go to the node as written."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from tidepack.model.base import Strict

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Port = Annotated[int, Meta(ge=0, le=65535)]


class Enabled(Strict, frozen=True):
    enabled: bool | None = None


class WebhookAuthentication(Enabled, frozen=True):
    cache_ttl: str = field(default="", name="cacheTTL")


class X509Authentication(Strict, frozen=True):
    client_ca_file: str = field(default="", name="clientCAFile")


class Authentication(Strict, frozen=True):
    anonymous: Enabled | None = None
    webhook: WebhookAuthentication | None = None
    x509: X509Authentication | None = None


class WebhookAuthorization(Strict, frozen=True):
    cache_authorized_ttl: str = field(default="", name="cacheAuthorizedTTL")
    cache_unauthorized_ttl: str = field(default="", name="cacheUnauthorizedTTL")


class Authorization(Strict, frozen=True):
    mode: Literal["AlwaysAllow", "Webhook"] | None = None
    webhook: WebhookAuthorization | None = None


class Logging(Strict, frozen=True):
    format: Literal["text", "json"] | None = None
    flush_frequency: str = ""
    verbosity: Count | None = None


class Tracing(Strict, frozen=True):
    endpoint: str = ""
    sampling_rate_per_million: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None


class MemorySwap(Strict, frozen=True):
    swap_behavior: Literal["NoSwap", "LimitedSwap"] | None = None


class CrashLoopBackOff(Strict, frozen=True):
    max_container_restart_period: str = ""


class UserNamespaces(Strict, frozen=True):
    ids_per_pod: Annotated[int, Meta(ge=65536, le=2**32 - 65536, multiple_of=65536)] | None = None


class PriorityGracePeriod(Strict, frozen=True):
    priority: int
    shutdown_grace_period_seconds: Count


class KubeletPassthrough(Strict, frozen=True):
    """Each field has a type, because a file is read as text and the kubelet does not start on "false"."""

    # Images
    serialize_image_pulls: bool | None = None
    max_parallel_image_pulls: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    registry_pull_qps: Count | None = field(default=None, name="registryPullQPS")
    registry_burst: Count | None = None
    image_minimum_gc_age: str = field(default="", name="imageMinimumGCAge")
    image_maximum_gc_age: str = field(default="", name="imageMaximumGCAge")
    image_pull_credentials_verification_policy: (
        Literal["NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify"] | None
    ) = None
    preloaded_images_verification_allowlist: tuple[str, ...] = ()
    # Containers
    container_log_max_size: str = ""
    container_log_max_files: Annotated[int, Meta(ge=2, le=2**31 - 1)] | None = None
    container_log_max_workers: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    container_log_monitor_interval: str = ""
    pod_logs_dir: str = ""
    container_runtime_endpoint: str = ""
    image_service_endpoint: str = ""
    runtime_request_timeout: str = ""
    crash_loop_back_off: CrashLoopBackOff | None = None
    pod_pids_limit: Annotated[int, Meta(ge=-1, le=2**63 - 1)] | None = None
    max_open_files: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    allowed_unsafe_sysctls: tuple[str, ...] = ()
    seccomp_default: bool | None = None
    user_namespaces: UserNamespaces | None = None
    # CPU, memory and cgroups
    cpu_cfs_quota_period: str = field(default="", name="cpuCFSQuotaPeriod")
    cpu_manager_reconcile_period: str = ""
    topology_manager_policy: Literal["none", "best-effort", "restricted", "single-numa-node"] | None = None
    topology_manager_scope: Literal["container", "pod"] | None = None
    topology_manager_policy_options: dict[str, str] = {}
    memory_manager_policy: Literal["None", "Static"] | None = None
    memory_throttling_factor: Annotated[float, Meta(gt=0, le=1)] | None = None
    memory_swap: MemorySwap | None = None
    fail_swap_on: bool | None = None
    single_process_oom_kill: bool | None = field(default=None, name="singleProcessOOMKill")
    oom_score_adj: Annotated[int, Meta(ge=-1000, le=1000)] | None = None
    kernel_memcg_notification: bool | None = None
    qos_reserved: dict[str, str] = {}
    cgroup_driver: Literal["systemd", "cgroupfs"] | None = None
    cgroup_root: str = ""
    cgroups_per_qos: bool | None = field(default=None, name="cgroupsPerQOS")
    fail_cgroup_v1: bool | None = None
    kubelet_cgroups: str = ""
    system_cgroups: str = ""
    kube_reserved_cgroup: str = ""
    system_reserved_cgroup: str = ""
    enforce_node_allocatable: tuple[str, ...] | None = None  # an empty list turns the default off
    protect_kernel_defaults: bool | None = None
    # Eviction and shutdown
    eviction_minimum_reclaim: dict[str, str] = {}
    eviction_pressure_transition_period: str = ""
    merge_default_eviction_settings: bool | None = None
    shutdown_grace_period: str = ""
    shutdown_grace_period_critical_pods: str = ""
    shutdown_grace_period_by_pod_priority: tuple[PriorityGracePeriod, ...] = ()
    # The API server
    kube_api_qps: Count | None = field(default=None, name="kubeAPIQPS")
    kube_api_burst: Count | None = field(default=None, name="kubeAPIBurst")
    event_record_qps: Count | None = field(default=None, name="eventRecordQPS")
    event_burst: Count | None = None
    content_type: str = ""
    node_status_update_frequency: str = ""
    node_status_report_frequency: str = ""
    node_status_max_images: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    node_lease_duration_seconds: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    config_map_and_secret_change_detection_strategy: Literal["Get", "Cache", "Watch"] | None = None
    sync_frequency: str = ""
    file_check_frequency: str = ""
    http_check_frequency: str = ""
    # Volumes and the network
    enable_controller_attach_detach: bool | None = None
    volume_plugin_dir: str = ""
    volume_stats_agg_period: str = ""
    cluster_domain: str = ""
    resolv_conf: str | None = None  # an empty path turns the default off
    hairpin_mode: Literal["promiscuous-bridge", "hairpin-veth", "none"] | None = None
    make_iptables_util_chains: bool | None = field(default=None, name="makeIPTablesUtilChains")
    # The kubelet's own server
    enable_server: bool | None = None
    address: str = ""
    port: Port | None = None
    read_only_port: Port | None = None
    healthz_bind_address: str = ""
    healthz_port: Port | None = None
    streaming_connection_idle_timeout: str = ""
    authentication: Authentication | None = None
    authorization: Authorization | None = None
    tls_cert_file: str = ""
    tls_private_key_file: str = ""
    tls_cipher_suites: tuple[str, ...] = ()
    tls_min_version: str = ""
    rotate_certificates: bool | None = None
    server_tls_bootstrap: bool | None = field(default=None, name="serverTLSBootstrap")
    enable_debugging_handlers: bool | None = None
    enable_contention_profiling: bool | None = None
    enable_profiling_handler: bool | None = None
    enable_debug_flags_handler: bool | None = None
    enable_system_log_handler: bool | None = None
    enable_system_log_query: bool | None = None
    show_hidden_metrics_for_version: str = ""
    logging: Logging | None = None
    tracing: Tracing | None = None
    feature_gates: dict[str, bool] = {}

    def passthrough(self) -> dict[str, Any]:
        """Those that are set, by the kubelet's names for them."""
        return {name: value for name, value in msgspec.to_builtins(self).items() if name in PASSTHROUGH}


PASSTHROUGH = frozenset(KubeletPassthrough.__struct_encode_fields__)

# The kubelet's names for the settings that Bottlerocket has, and their keys in its `settings.kubernetes`.
BOTTLEROCKET_NAMES = {
    "maxPods": "max-pods",
    "kubeReserved": "kube-reserved",
    "systemReserved": "system-reserved",
    "evictionHard": "eviction-hard",
    "evictionSoft": "eviction-soft",
    "evictionSoftGracePeriod": "eviction-soft-grace-period",
    "evictionMaxPodGracePeriod": "eviction-max-pod-grace-period",
    "clusterDNS": "cluster-dns-ip",
    "cpuCFSQuota": "cpu-cfs-quota-enforced",
    "imageGCHighThresholdPercent": "image-gc-high-threshold-percent",
    "imageGCLowThresholdPercent": "image-gc-low-threshold-percent",
    "cpuManagerPolicy": "cpu-manager-policy",
    "reservedSystemCPUs": "reserved-cpus",
    "allowedUnsafeSysctls": "allowed-unsafe-sysctls",
    "clusterDomain": "cluster-domain",
    "containerLogMaxFiles": "container-log-max-files",
    "containerLogMaxSize": "container-log-max-size",
    "containerLogMaxWorkers": "container-log-max-workers",
    "containerLogMonitorInterval": "container-log-monitor-interval",
    "cpuManagerReconcilePeriod": "cpu-manager-reconcile-period",
    "eventBurst": "event-burst",
    "eventRecordQPS": "event-qps",
    "imageMaximumGCAge": "image-maximum-gc-age",
    "imageMinimumGCAge": "image-minimum-gc-age",
    "kubeAPIBurst": "kube-api-burst",
    "kubeAPIQPS": "kube-api-qps",
    "maxParallelImagePulls": "max-parallel-image-pulls",
    "memoryManagerPolicy": "memory-manager-policy",
    "podPidsLimit": "pod-pids-limit",
    "registryBurst": "registry-burst",
    "registryPullQPS": "registry-qps",
    "seccompDefault": "seccomp-default",
    "serverTLSBootstrap": "server-tls-bootstrap",
    "shutdownGracePeriod": "shutdown-grace-period",
    "shutdownGracePeriodCriticalPods": "shutdown-grace-period-for-critical-pods",
    "singleProcessOOMKill": "single-process-oom-kill",
    "topologyManagerPolicy": "topology-manager-policy",
    "topologyManagerScope": "topology-manager-scope",
}
# Bottlerocket has no setting for these, but it always runs its kubelet with these values.
BOTTLEROCKET_FIXED = {"serializeImagePulls": False, "protectKernelDefaults": True, "readOnlyPort": 0}
