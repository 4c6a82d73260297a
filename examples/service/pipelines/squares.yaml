description: Add up square numbers, slowly enough to watch.
vars:
  count: 100
  seconds: 0.5
steps:
  - name: squares
    action: loop.range
    params: {start: 1, end: "{{ count }}"}
    parallel: 4
    steps:
      - {action: sleep, params: {seconds: "{{ seconds }}"}}
    output: "{{ item * item }}"
output: "{{ steps.squares.data | sum(attribute='output') }}"
