vars: {n: 0}
steps:
  - {name: all, action: sleep, params: {seconds: 1}, loop: "{{ range(n) }}", parallel: "{{ n }}"}
  - params: {output: "{{ steps.all.counts.succeeded }}"}
