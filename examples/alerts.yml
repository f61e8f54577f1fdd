# Prometheus alert rules, on the metrics of a console.
groups:
  - name: bourse
    rules:
      - alert: BourseApplicationDown
        expr: bourse_cluster_app_down == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.app }} has no healthy instance. Run `bourse explain {{ $labels.app }}`."
      - alert: BourseNoDispatcher
        expr: bourse_cluster_dispatchers_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No dispatcher answers, so no request may be arriving.
      - alert: BourseValueUnserved
        expr: bourse_cluster_value_served < 0.99 * bourse_cluster_value_demanded
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 1% of the value demanded goes unserved. `bourse status` says where more capacity would help.
      - alert: BourseRequestsUnserved
        expr: bourse_cluster_app_unserved > 0.05 * bourse_cluster_app_demand and bourse_cluster_app_unserved > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of {{ $labels.app }}'s requests are refused or given up. Run `bourse explain {{ $labels.app }}`."
      - alert: BourseClientsGivingUp
        expr: bourse_cluster_app_abandoned >= 0.05 * bourse_cluster_app_demand and bourse_cluster_app_abandoned > 0.1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "5% or more of {{ $labels.app }}'s clients give up before a reply. Run `bourse explain {{ $labels.app }}`."
      - alert: BourseLongQueue
        expr: bourse_cluster_app_wait_median_seconds > 0.25 or bourse_cluster_app_wait_p99_seconds > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.app }}'s requests wait long in a queue. `bourse explain {{ $labels.app }}` says for what."
      - alert: BourseBelowMinimum
        expr: bourse_cluster_app_instances < bourse_cluster_app_min_instances
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.app }} has fewer healthy instances than its minimum."
      - alert: BourseNodeDown
        expr: bourse_cluster_node_up == 0 unless bourse_cluster_node_asleep == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Node {{ $labels.node }} does not answer."
      - alert: BourseDiskFull
        expr: bourse_cluster_node_disk_full == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of node {{ $labels.node }} is full, or down to its reserve."
      - alert: BourseLinkCut
        expr: bourse_cluster_cut_links > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A dispatcher cannot reach the instances on a node. `bourse status` names both.
      - alert: BourseRunMissed
        expr: bourse_cluster_schedule_missed == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The scheduled job {{ $labels.schedule }} missed a run. `bourse status` says why."
      - alert: BourseBackupOld
        expr: time() - bourse_cluster_machine_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The machine {{ $labels.machine }} has no backup from the last two days."
      - alert: BourseConsoleBlind
        expr: time() - bourse_cluster_surveyed_timestamp_seconds > 120 or absent(bourse_cluster_surveyed_timestamp_seconds)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The console has no recent view of the cluster, so the other alerts cannot fire.
