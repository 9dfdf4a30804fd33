groups:
  - name: tidepack
    rules:
      - alert: TidepackNoLeader
        expr: (max(tidepack_leader) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No watcher keeps the mirror, so no node is launched. Check the watchers' logs and Redis."}
      - alert: TidepackSweepStopped
        expr: (sum(changes(tidepack_last_sweep_timestamp_seconds[3m])) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Lost work is not being sent again. Check beat and the control workers."}
      - alert: TidepackLaunchesStopped
        expr: max by (cause) (avg_over_time(tidepack_launches_stopped[3m])) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Pods wait, and no node can be launched for them ({{ $labels.cause }}). `tidepack status` says why."}
      - alert: TidepackLaunchesRefused
        expr: >-
          (max(tidepack_pending_pods{stage="refused"}) > 0)
          and on () (sum(increase(tidepack_cloud_errors_total[5m])) > 0 or max(tidepack_limit_used_ratio) > 0.9)
          unless on () (sum(increase(tidepack_launches_total[5m])) > 0 or max(tidepack_brakes{brake="dry-run"}) == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Pods wait and nothing launches, while EC2 refuses calls or a pool is at its limit. `tidepack explain pod` says why."}
      - alert: TidepackReplacementsNotReady
        expr: max(tidepack_stalled_workloads) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Evicted pods have no Ready replacements, so disruption has stopped. `tidepack status` names the workload."}
      - alert: TidepackNodesBlocked
        expr: max(tidepack_blocked_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A node's registration, repair or removal cannot go on. `tidepack status` says why."}
      - alert: TidepackForeignInstances
        expr: max(tidepack_foreign_instances) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Instances have this cluster's name, but this cluster did not launch them. They are left alone and still billed."}
      - alert: TidepackQueueBacklog
        expr: max by (queue) (tidepack_queue_depth) > 50
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.queue }} queue is backed up. Add workers, or see whether they are stuck."}
      - alert: TidepackPodsRefused
        expr: max(tidepack_pending_pods{stage="refused"}) > 0 unless on () max(tidepack_brakes{brake="dry-run"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pods have no node. `tidepack explain pod` says why."}
      - alert: TidepackLimitNear
        expr: max by (pool, resource) (tidepack_limit_used_ratio) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.pool }} is near its {{ $labels.resource }} limit."}
      - alert: TidepackNodesNeverStart
        expr: sum(increase(tidepack_removals_total{reason=~"Never.*"}[1h])) > 1
        labels: {severity: warning}
        annotations: {summary: "Instances are not becoming nodes. Check the node role's access entry and the user data."}
      - alert: TidepackTasksFailing
        expr: sum by (task) (rate(tidepack_task_failures_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.task }} keeps failing. Run `tidepack doctor`."}
      - alert: TidepackInvalidObjects
        expr: max(tidepack_invalid_objects) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An object is invalid or a node class is not ready. `tidepack status` names it."}
      - alert: TidepackOrphansInUse
        expr: max(tidepack_orphans_in_use) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Pods run on an instance that has no NodeClaim. Delete its Node, and it is drained and terminated."}
      - alert: TidepackSolverFailing
        expr: sum(increase(tidepack_solver_failures_total[1h])) > 0
        labels: {severity: info}
        annotations: {summary: "A plan fell back on greedy packing, and may cost more."}
      - alert: TidepackBrakesOn
        expr: max by (brake) (tidepack_brakes) == 1
        for: 6h
        labels: {severity: info}
        annotations: {summary: "The {{ $labels.brake }} brake has been on for six hours."}
