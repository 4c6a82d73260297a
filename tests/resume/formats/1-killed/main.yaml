vars:
  total: {default: 0, shared: true}
steps:
  - {name: table, action: csv.read, params: {filename: rows.csv}}
  - action: loop.rows
    params: {rows__ref: steps.table.data}
    steps:
      - {action: vars.set, params: {total: "{{ total + (n | int) }}"}}
      - {action: pay, params: {what: "{{ who }}"}}
      - {name: months, action: loop.range, params: {start: 1, end: 2, pipeline: month}}
  - {action: pay, params: {what: "total {{ total }}"}}
