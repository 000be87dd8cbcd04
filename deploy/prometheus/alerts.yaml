# docs/monitoring.md has a runbook line for each. Joining on trimtab_leader leaves out dry runs, and a Cluster
# Autoscaler that reports under the same names.
groups:
- name: trimtab
  rules:
  - alert: TrimtabDown
    # A dry run is enough only where no replica has acted for a week.
    expr: |
      absent(trimtab_info{dry_run="false"})
      unless on () (trimtab_info unless on () last_over_time(trimtab_info{dry_run="false"}[7d]))
    for: 5m
    labels: {severity: critical}
    annotations: {summary: No trimtab replica that can act is being scraped.}
  - alert: TrimtabNoLeader
    expr: max without (instance, pod) (trimtab_leader and on (job, instance) trimtab_info{dry_run="false"}) == 0
    for: 5m
    labels: {severity: critical}
    annotations: {summary: No trimtab replica holds the Lease.}
  - alert: TrimtabNotDeciding
    expr: |
      trimtab_leader == 1
      unless on (job, instance) time() - cluster_autoscaler_last_activity{activity="main"} < 120
    for: 5m
    labels: {severity: critical}
    annotations: {summary: The leader has stopped making decisions.}
  - alert: TrimtabClusterUnhealthy
    expr: cluster_autoscaler_cluster_safe_to_autoscale == 0 and on (job, instance) trimtab_leader == 1
    for: 5m
    labels: {severity: critical}
    annotations: {summary: So many nodes are unready that removals have stopped.}
  - alert: TrimtabPodsUnplaceable
    expr: trimtab_unplaceable_pods > 0 and on (job, instance) trimtab_leader == 1
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "{{ $value }} pending pods can get no node."}
  - alert: TrimtabScaleUpsFailing
    expr: |
      sum by (job, instance) (increase(cluster_autoscaler_failed_scale_ups_total[1h])) > 2
      and on (job, instance) trimtab_leader == 1
    labels: {severity: warning}
    annotations: {summary: Scale-ups keep failing.}
  - alert: TrimtabGroupsUnknown
    expr: trimtab_troubled_groups{state="unknown"} > 0 and on (job, instance) trimtab_leader == 1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "{{ $value }} node groups cannot be read from the provider."}
  - alert: TrimtabRemovalsFailing
    expr: |
      increase(trimtab_failed_removals_total[1h]) > 3
      > on (job, instance) sum by (job, instance) (increase(cluster_autoscaler_scaled_down_nodes_total[1h]))
    labels: {severity: warning}
    annotations: {summary: More removals are undone than finished.}
  - alert: TrimtabErrors
    expr: increase(cluster_autoscaler_errors_total[10m]) > 0 and on (job, instance) trimtab_leader == 1
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "Errors of type {{ $labels.type }} have gone on for half an hour."}
  - alert: TrimtabConfigRefused
    expr: trimtab_config_current == 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: The config file is invalid. A replica that restarts will not come up.}
  - alert: TrimtabRemovalsStopped
    expr: trimtab_removals_stopped == 1 and on (job, instance) trimtab_leader == 1
    for: 6h
    labels: {severity: warning}
    annotations: {summary: Removals have been stopped for six hours.}
  - alert: TrimtabInterruptedUndrained
    expr: increase(trimtab_undrained_pods_total[1h]) > 0
    labels: {severity: warning}
    annotations: {summary: "Pods of interrupted nodes were {{ $labels.fate }}, not evicted."}
  - alert: TrimtabMessagesMalformed
    expr: increase(trimtab_ignored_messages_total{why="malformed"}[1h]) > 0
    labels: {severity: warning}
    annotations: {summary: The interruption queue holds messages that cannot be read.}
  - alert: TrimtabSpotScarce
    expr: trimtab_avoided_spot_pools > trimtab_spot_pools / 2 and on (job, instance) trimtab_leader == 1
    for: 1h
    labels: {severity: warning}
    annotations: {summary: Most spot pools have been running short for an hour.}
  - alert: TrimtabRepairStopped
    expr: trimtab_repair_stopped_groups > 0 and on (job, instance) trimtab_leader == 1
    for: 10m
    labels: {severity: critical}
    annotations: {summary: "{{ $value }} node groups have too many unhealthy nodes to repair any."}
  - alert: TrimtabNodesNotReplaced
    expr: trimtab_nodes_with_notices{kind=~"unhealthy|maintenance"} > 0 and on (job, instance) trimtab_leader == 1
    for: 2h
    labels: {severity: warning}
    annotations: {summary: "Nodes with a notice of kind {{ $labels.kind }} have not been replaced for two hours."}
