description: Write one day's sales to a file.
vars:
  date: {type: date, required: true}
  file: {type: str, required: true}
steps:
  - name: sales
    action: sql.query
    params:
      database: sales
      query: select day, shop, units from example_sales where day = {{ date }} order by shop
  - name: write
    notes: The file appears whole or not at all, so one that exists is a day that is done.
    action: csv.write
    params: {rows__ref: steps.sales.data, filename: "{{ file }}"}
