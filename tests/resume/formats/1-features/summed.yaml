vars: {all: ""}
steps:
  - {name: table, action: csv.read, params: {filename: rows.csv}}
  - {name: rows, action: loop.rows, params: {rows__ref: steps.table.data, pipeline: noted}}
  - {action: records.merge, params: {step: rows, name: answer.txt, filename: merged.txt}}
  - action: vars.set
    params: {all: "{{ steps.rows.data | map(attribute='output') | join(' ') }}"}
  - {action: file.write, params: {filename: sent.txt, text: "{{ all }}"}}
