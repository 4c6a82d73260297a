vars:
  token: {secret: true, env: API_TOKEN}
  day: {type: date}
  total: {default: 0, shared: true}
loops:
  firms: {description: Firms, query: select 'north' union select 'south'}
steps:
  - {name: header, params: {output: "Bearer {{ token }}"}}
  - {action: vars.set, params: {next_day: "{{ day | add_days(1) }}"}}
  - {name: query, action: sql.query, params: {query: "select 1 as n, x'00ff' as raw union select 2, null union select 3, null"}}
  - {name: kinds, action: python.call, params: {function: "kinds:values"}}
  - {name: files, action: file.write, params: {filename: "{{ item }}.txt", text: x}, loop: [a]}
  - name: hidden
    loop: [a, b]
    pause: 0
    record_values: false
    tolerate: 1
    steps: [{action: fail, condition: item == 'b'}]
  - in_loop: firms
    name: rows
    action: loop.rows
    params: {rows__ref: steps.query.data, pipeline: child, counter: place, set: "firm=${item.value}"}
    key: n
    on_error: finish
  - {in_loop: firms, action: vars.set, params: {total: "{{ total + steps.rows.data | sum(attribute='output') }}"}}
output: "{{ [total, next_day, steps.header.data == 'Bearer ' ~ token, steps.query.data[0].raw, steps.hidden.counts.failed] }}"
