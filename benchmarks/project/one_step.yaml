vars: {n: 0}
steps:
  - params: {output: "{{ n }}"}
