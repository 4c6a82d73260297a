descripton: A slip in each kind of key.
max_operations: many
vars:
  days: {defualt: 3}
  day: {type: dat}
  count: {type: int, default: ten}
  code: {type: str, format: "%d"}
  run: 1
steps:
  - name: a
    action: csv.raed
  - name: a
    action: sleep
    params: {second: 1}
  - action: sleep
    params: {seconds: soon}
    retries: 1
    retries: 2
    run_on: failed
  - just text
  -
  - output: 1
  - action: echo
    steps: [{name: inner}]
  - params: {output: 1, output__ref: a}
  - params: {output__ref: "{{ a }}"}
