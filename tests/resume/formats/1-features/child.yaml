vars:
  model: ""
  budget: 2
  token: {secret: true, env: API_TOKEN}
steps:
  - {name: table, action: csv.read, params: {filename: rows.csv}}
  - name: rows
    action: loop.rows
    key: row.n
    params: {rows__ref: steps.table.data, pipeline: one}
