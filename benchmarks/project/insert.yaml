vars: {url: ""}
steps:
  - {name: table, action: csv.read, params: {filename: orders.csv}}
  - {name: load, action: sql.insert, params: {database: "{{ url }}", table: orders, rows: "{{ steps.table.data }}"}}
  - params: {output: "{{ steps.load.data.rowcount }}"}
