"""Cluster Autoscaler's flags that trimtab does not act on. A provider's flag of the same name takes over."""

from collections.abc import Iterator

from trimtab.config.flag import SWITCH, TEXT, FlagSpec, Section, number


def _flags(why: str, *, switches: str = "", others: str = "") -> Iterator[FlagSpec]:
    yield from (FlagSpec(name, why, SWITCH) for name in switches.split())
    yield from (FlagSpec(name, why) for name in others.split())


_LOGGING = "Logs go to standard error, shaped by -v and --logging-format."
_SIMILARITY = "The tolerances for similar groups are fixed; --balancing-label compares by labels alone."

# A flag that has a default here is accepted in silence at that value.
IGNORED = Section(
    "Accepted with a warning",
    (
        FlagSpec("logtostderr", _LOGGING, SWITCH, True),
        FlagSpec("stderrthreshold", _LOGGING, TEXT, "info"),
        *_flags(
            _LOGGING,
            switches="""alsologtostderr add-dir-header one-output skip-headers skip-log-headers
                legacy-stderr-threshold-behavior log-json-split-stream log-text-split-stream""",
            others="""alsologtostderrthreshold vmodule log-dir log-file log-file-max-size log-backtrace-at
                log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size scheduler-verbosity""",
        ),
        *_flags(
            "There are no debugging endpoints; `trimtab capture` takes a snapshot.",
            switches="profiling debugging-snapshot-enabled",
        ),
        *_flags(
            "Events are always deduplicated, and these metrics are not kept.",
            switches="""record-duplicated-events node-removal-latency-tracking-enabled
                max-node-skip-eval-time-tracker-enabled""",
        ),
        *_flags(
            "The API client sets its own format, name and pace.",
            others="user-agent kube-api-content-type kube-client-qps kube-client-burst",
        ),
        *_flags(
            "It tunes a part of Cluster Autoscaler's planner that trimtab does not have.",
            switches="""fastpath-binpacking-enabled frequent-loops-enabled parallel-scale-up salvo-scale-up
                async-node-groups enable-graceful-degradation enable-inter-pod-affinity-hostname-fast-path
                scaleup-simulation-for-skipped-node-groups-enabled""",
            others="""estimator predicate-parallelism cluster-snapshot-parallelism
                scale-down-non-empty-candidates-count scale-down-candidates-pool-ratio
                scale-down-candidates-pool-min-count scale-down-simulation-timeout max-binpacking-time
                max-nodegroup-binpacking-duration max-nodes-per-scaleup max-bulk-soft-taint-time salvo-scale-up-budget
                node-deletion-batcher-interval node-deletion-candidate-ttl node-info-cache-expire-time
                pending-pods-batching-timeout""",
        ),
        *_flags(
            "It tunes one of Cluster Autoscaler's own providers.",
            switches="""regional aws-use-static-instance-list bulk-mig-instances-listing-enabled
                gce-expander-ephemeral-storage-support""",
            others="""gce-concurrent-refreshes gce-mig-instances-min-refresh-wait-time cloud-provider-gce-lb-src-cidrs
                cloud-provider-gce-l7lb-src-cidrs""",
        ),
        *_flags("The Lease is in --namespace.", others="leader-elect-resource-namespace"),
        *_flags(
            "A new node is always planned uncordoned, with its attach limits and every DaemonSet that would run there.",
            switches="scale-from-unschedulable enable-csi-node-aware-scheduling force-ds",
        ),
        *_flags(
            "Each decision answers many ProvisioningRequests, and no backoff is forgotten.",
            switches="check-capacity-batch-processing",
            others="""check-capacity-provisioning-request-max-batch-size
                check-capacity-provisioning-request-batch-timebox provisioning-request-max-backoff-cache-size""",
        ),
        *_flags(
            "No pod is created, even as a dry run. A template gets its LimitRange's and RuntimeClass's requests.",
            switches="capacity-buffer-pod-dry-run-enabled",
        ),
        *_flags(
            "It tunes a feature that is not supported.",
            others="grpc-expander-cert pod-injection-limit max-autoprovisioned-node-group-count",
        ),
    ),
)

# Each is accepted only at its default, because ignoring any other value would break a promise.
REFUSED = Section(
    "Refused",
    (
        FlagSpec("kubernetes", "Name the API server in a file given to --kubeconfig.", TEXT, ""),
        FlagSpec("gpu-total", "Limit GPUs by the maximum sizes of their groups.", TEXT, ""),
        FlagSpec("allowed-scheduler-names", "Only the default scheduler is modelled.", TEXT, ""),
        FlagSpec("bypassed-scheduler-names", "Only the default scheduler is modelled.", TEXT, ""),
        FlagSpec("scheduler-config-file", "Only the scheduler's default filters are modelled.", TEXT, ""),
        FlagSpec("feature-gates", "Only the scheduler's default filters are modelled.", TEXT, ""),
        FlagSpec("drain-priority-config", "Drains are not staged by priority.", TEXT, ""),
        FlagSpec("startup-taint-prefix", "Name each taint with --startup-taint.", TEXT, ""),
        FlagSpec("force-delete-unregistered-nodes", "A group is never taken below its minimum.", SWITCH, False),
        FlagSpec("force-delete-failed-nodes", "A group is never taken below its minimum.", SWITCH, False),
        FlagSpec(
            "dynamic-node-delete-delay-after-taint-enabled", "Set --node-delete-delay-after-taint.", SWITCH, False
        ),
        FlagSpec("memory-difference-ratio", _SIMILARITY, number(), 0.015),
        FlagSpec("max-free-difference-ratio", _SIMILARITY, number(), 0.05),
        FlagSpec("max-allocatable-difference-ratio", _SIMILARITY, number(), 0.05),
        FlagSpec("grpc-expander-url", "Write the expander as a plugin.", TEXT, ""),
        FlagSpec("enable-proactive-scaleup", "Only pods that exist get nodes.", SWITCH, False),
        FlagSpec("capacity-quotas-enabled", "Use --max-nodes-total, --cores-total and --memory-total.", SWITCH, False),
        FlagSpec("node-autoprovisioning-enabled", "Use --provision to have groups made.", SWITCH, False),
        FlagSpec("leader-elect-resource-lock", "The lock is always a Lease.", TEXT, "leases"),
    ),
)
