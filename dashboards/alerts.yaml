groups:
  - name: feedline
    rules:
      - alert: FeedlineTrainerStarved
        expr: rate(feedline_client_wait_seconds_total[5m]) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} waits for data {{ $value | humanizePercentage }} of the time."
          description: The dashboard "is training starved?" shows by what, and so does loader.report().

      # A pool that has been scaled to zero, and has no work, is healthy.
      - alert: FeedlineNoWorkers
        expr: feedline_broker_workers == 0 and feedline_broker_pending_tasks > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The pool {{ $labels.job }} has tasks and no workers."
          description: Check that the workers have started, and read their logs for a wrong key or address.

      - alert: FeedlineExecutorsCrashing
        expr: increase(feedline_worker_executor_deaths_total[10m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Executors keep dying on {{ $labels.instance }}."
          description: If the worker is near its memory limit, raise that. Otherwise a dataset is crashing them.

      - alert: FeedlineFatalSample
        expr: increase(feedline_broker_fatal_tasks_total[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A sample or a dataset has been ending whole workers of the pool {{ $labels.job }}."
          description: The broker's log names the trainer, and the trainer's the sample. Raise the workers' memory limit, or fix the sample.

      # No sample is given up if only several together run out of memory.
      - alert: FeedlineWorkersDying
        expr: increase(feedline_broker_lost_workers_total[15m]) >= 4
        labels:
          severity: warning
        annotations:
          summary: "The pool {{ $labels.job }} keeps losing workers that have tasks."
          description: If they are killed for memory, raise their limit or give them fewer executors. Otherwise check their hosts and network.

      # A few files that are bad in every epoch do not count.
      - alert: FeedlineSampleErrorsRising
        expr: >-
          rate(feedline_client_sample_errors_total[10m]) > 0.001 * rate(feedline_client_samples_total[10m])
          unless
          rate(feedline_client_sample_errors_total[10m]) <= 2 * rate(feedline_client_sample_errors_total[1h] offset 10m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "More samples are failing to load on {{ $labels.instance }}."
          description: The trainer's log names each one and its cause. Check the data and its storage.

      # Retries hide a failing store until the trainer starves.
      - alert: FeedlineStorageRetrying
        expr: rate(feedline_client_storage_retries_total[5m]) > 0.1 * rate(feedline_client_storage_requests_total[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Requests to storage keep being retried for {{ $labels.instance }}."
          description: Check the store's health and its limit on requests, and the workers' network. cache_dir spares it repeated reads.
