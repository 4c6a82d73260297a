description: Make a table of made-up sales for today and the 400 days before it.
steps:
  - action: sql.execute
    params:
      database: sales
      query: |
        create table if not exists example_sales (
          day date, shop text, units integer, primary key (day, shop)
        )
  - name: days
    action: loop.range
    params: {start: 0, end: 400}
    as: age
    steps:
      - action: vars.set
        params: {day: "{{ run.today | add_days(-age) }}"}
    output:
      - {day: "{{ day }}", shop: Bath, units: "{{ day.day }}"}
      - {day: "{{ day }}", shop: York, units: "{{ age % 50 }}"}
  - action: sql.insert
    params:
      database: sales
      table: example_sales
      upsert_on: [day, shop]
      rows__ref: steps.days.data | sum(attribute='output', start=[])
