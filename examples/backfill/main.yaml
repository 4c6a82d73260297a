description: Extract each day that has no file yet, eight at a time.
vars:
  days: 400
steps:
  - name: missing
    action: files.by_date
    notes: It ends with yesterday. A file for today would lack the sales that are still to come.
    params:
      pattern: out/sales_%Y-%m-%d.csv
      until: "{{ run.today | add_days(-1) }}"
      count: "{{ days }}"
      only: missing
  - name: extract
    action: loop.rows
    params:
      rows__ref: steps.missing.data
      pipeline: extract_day
    key: "{{ date }}"
    parallel: 8
    retries: 2
    timeout: 300
    on_error: finish
  - params: {output: "Extracted {{ steps.extract.counts.succeeded }} of the last {{ days }} days"}
