vars: {n: 0, wide: 1}
steps:
  - name: all
    action: loop.range
    params: {start: 1, end: "{{ n }}", pipeline: child}
    parallel: "{{ wide }}"
    max_iterations: null
  - params: {output: "{{ steps.all.counts.succeeded }}"}
