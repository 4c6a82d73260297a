vars: {n: 0}
steps:
  - name: parts
    action: loop.range
    params: {start: 1, end: "{{ n }}", pipeline: part}
    parallel: 8
    max_iterations: null
  - {name: all, action: records.merge, params: {step: parts, name: part.csv, record: all.csv}}
  - params: {output: "{{ steps.all.data.files }}"}
