description: Write a Parquet file for each recent hour that has none yet.
lock: skip
vars:
  hours: 72
  seconds_allowed: 3600
steps:
  - name: load
    notes: A loop's timeout is for each item. That of a group is for all of them.
    timeout: "{{ seconds_allowed }}"
    steps:
      - name: hours
        action: loop.dates
        params: {start: "{{ run.started | add_hours(-hours) }}", unit: hour}
        where: not ('out/' ~ item | strftime('%Y-%m-%dT%H') ~ '.parquet') | exists
        parallel: 4
        steps:
          - name: orders
            action: sql.query
            params:
              database: shop
              query: |
                select id, placed, amount, shipped from example_orders
                where placed >= {{ period_start }} and placed < {{ period_end }}
          - name: write
            action: python.call
            creates: "out/{{ item | strftime('%Y-%m-%dT%H') }}.parquet"
            params:
              function: orders:write
              args: {rows__ref: steps.orders.data, path__ref: target}
  - name: clean_up
    action: shell.run
    params: {command: find out -name '*.parquet' -mtime +90 -delete}
  - name: alert
    notes: Unlike a handler, this also runs after a signal.
    run_on: finally
    condition: steps.clean_up.status != 'success'
    params: {output: "The nightly load did not finish: {{ run.error or 'it was stopped.' }}"}
