# For `promtool test rules`.
rule_files: [../../dashboards/alerts.yaml]

tests:
  - name: A trainer that waits half its time is starved, and one that is slow to start is not
    interval: 1m
    input_series:
      - {series: 'feedline_client_wait_seconds_total{instance="starved"}', values: 0+30x20}
      - {series: 'feedline_client_wait_seconds_total{instance="fed"}', values: 0+60x3 180+1x17}
    alert_rule_test:
      - {alertname: FeedlineTrainerStarved, eval_time: 9m}
      - alertname: FeedlineTrainerStarved
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: starved, severity: warning}
            exp_annotations:
              summary: starved waits for data 50% of the time.
              description: The dashboard "is training starved?" shows by what, and so does loader.report().

  - name: A pool with no workers matters once it has had work for a while
    interval: 1m
    input_series:
      - {series: 'feedline_broker_workers{job="empty"}', values: 2 0x20}
      - {series: 'feedline_broker_pending_tasks{job="empty"}', values: 1x20}
      - {series: 'feedline_broker_workers{job="idle"}', values: 0x20}
      - {series: 'feedline_broker_pending_tasks{job="idle"}', values: 0x20}
      - {series: 'feedline_broker_workers{job="busy"}', values: 1x20}
      - {series: 'feedline_broker_pending_tasks{job="busy"}', values: 9x20}
    alert_rule_test:
      - {alertname: FeedlineNoWorkers, eval_time: 5m}
      - alertname: FeedlineNoWorkers
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: empty, severity: critical}
            exp_annotations:
              summary: The pool empty has tasks and no workers.
              description: Check that the workers have started, and read their logs for a wrong key or address.

  - name: Executors that keep dying, but not one death or a restarted counter
    interval: 1m
    input_series:
      - {series: 'feedline_worker_executor_deaths_total{instance="crashing"}', values: 0+1x10 10x20}
      - {series: 'feedline_worker_executor_deaths_total{instance="once"}', values: 0x4 1x26}
      - {series: 'feedline_worker_executor_deaths_total{instance="restarted"}', values: 9x4 0x26}
    alert_rule_test:
      - alertname: FeedlineExecutorsCrashing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: crashing, severity: warning}
            exp_annotations:
              summary: Executors keep dying on crashing.
              description: If the worker is near its memory limit, raise that. Otherwise a dataset is crashing them.
      - {alertname: FeedlineExecutorsCrashing, eval_time: 25m}

  - name: One fatal sample is enough, but not a restarted counter
    interval: 1m
    input_series:
      - {series: 'feedline_broker_fatal_tasks_total{job="poisoned"}', values: 0x4 1x40}
      - {series: 'feedline_broker_fatal_tasks_total{job="well"}', values: 0x45}
      - {series: 'feedline_broker_fatal_tasks_total{job="restarted"}', values: 2x4 0x40}
    alert_rule_test:
      - {alertname: FeedlineFatalSample, eval_time: 4m}
      - alertname: FeedlineFatalSample
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: poisoned, severity: warning}
            exp_annotations:
              summary: A sample or a dataset has been ending whole workers of the pool poisoned.
              description: The broker's log names the trainer, and the trainer's the sample. Raise the workers' memory limit, or fix the sample.
      - {alertname: FeedlineFatalSample, eval_time: 40m}

  - name: Workers that keep dying, but not the loss of a node with two
    interval: 1m
    input_series:
      - {series: 'feedline_broker_lost_workers_total{job="dying"}', values: 0+1x10 10x30}
      - {series: 'feedline_broker_lost_workers_total{job="preempted"}', values: 0x4 2x36}
    alert_rule_test:
      - alertname: FeedlineWorkersDying
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: dying, severity: warning}
            exp_annotations:
              summary: The pool dying keeps losing workers that have tasks.
              description: If they are killed for memory, raise their limit or give them fewer executors. Otherwise check their hosts and network.
      - {alertname: FeedlineWorkersDying, eval_time: 30m}

  - name: Errors that rise, but not a steady rate or a rare one
    interval: 1m
    input_series:
      - {series: 'feedline_client_samples_total{instance="rising"}', values: 0+10000x120}
      - {series: 'feedline_client_sample_errors_total{instance="rising"}', values: 0+1x90 90+100x30}
      - {series: 'feedline_client_samples_total{instance="steady"}', values: 0+10000x120}
      - {series: 'feedline_client_sample_errors_total{instance="steady"}', values: 0+50x120}
      - {series: 'feedline_client_samples_total{instance="rare"}', values: 0+10000x120}
      - {series: 'feedline_client_sample_errors_total{instance="rare"}', values: 0x90 0+1x30}
    alert_rule_test:
      - {alertname: FeedlineSampleErrorsRising, eval_time: 85m}
      - alertname: FeedlineSampleErrorsRising
        eval_time: 105m
        exp_alerts:
          - exp_labels: {instance: rising, severity: warning}
            exp_annotations:
              summary: More samples are failing to load on rising.
              description: The trainer's log names each one and its cause. Check the data and its storage.

  - name: Retries that go on, but not a few or a burst
    interval: 1m
    input_series:
      - {series: 'feedline_client_storage_requests_total{instance="throttled"}', values: 0+100x20}
      - {series: 'feedline_client_storage_retries_total{instance="throttled"}', values: 0+30x20}
      - {series: 'feedline_client_storage_requests_total{instance="few"}', values: 0+100x20}
      - {series: 'feedline_client_storage_retries_total{instance="few"}', values: 0+5x20}
      - {series: 'feedline_client_storage_requests_total{instance="burst"}', values: 0+100x20}
      - {series: 'feedline_client_storage_retries_total{instance="burst"}', values: 0+90x3 270x17}
      - {series: 'feedline_client_storage_requests_total{instance="local"}', values: 0x20}
      - {series: 'feedline_client_storage_retries_total{instance="local"}', values: 0x20}
    alert_rule_test:
      - {alertname: FeedlineStorageRetrying, eval_time: 7m}
      - alertname: FeedlineStorageRetrying
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: throttled, severity: warning}
            exp_annotations:
              summary: Requests to storage keep being retried for throttled.
              description: Check the store's health and its limit on requests, and the workers' network. cache_dir spares it repeated reads.
