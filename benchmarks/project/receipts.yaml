vars: {wide: 64}
steps:
  - {name: table, action: csv.read, params: {filename: orders.csv}}
  - name: all
    action: loop.rows
    params: {rows: "{{ steps.table.data }}", pipeline: receipt}
    parallel: "{{ wide }}"
  - params: {output: "{{ steps.all.counts.succeeded }}"}
