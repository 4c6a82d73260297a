description: Write a Parquet file for each recent hour that has none yet.
lock: skip
vars:
  hours: 72
  time_allowed: 1h
steps:
  - name: load
    notes: A loop's timeout is for each item. That of a group is for all of them.
    timeout: "{{ time_allowed }}"
    steps:
      - name: hours
        action: loop.dates
        params: {start: "{{ run.started | add_hours(-hours) }}", unit: hour}
        parallel: 4
        steps:
          - name: export
            action: sql.export
            creates: "out/{{ item | strftime('%Y-%m-%dT%H') }}.parquet"
            params:
              database: shop
              query: |
                select id, placed, amount, shipped from example_orders
                where placed >= {{ period_start }} and placed < {{ period_end }}
              filename: "{{ target }}"
  - name: clean_up
    action: shell.run
    params: {command: find out -name '*.parquet' -mtime +90 -delete}
  - name: alert
    notes: Unlike a handler, this also runs after a signal.
    run_on: finally
    condition: run.status != 'running'
    params: {output: "The nightly load did not finish: {{ run.error or run.status }}"}
