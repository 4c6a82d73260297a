vars:
  model: ""
  budget: 2
  token: {secret: true, env: API_TOKEN}
  row: null
steps:
  - name: fetch
    action: python.call
    params: {function: "jobs:pay", args: {what: fetch, row: "{{ row }}"}}
  - name: ask
    action: python.call
    params:
      function: jobs:pay
      args: {what: ask, row: "{{ row }}", model: "{{ model }}", token: "{{ token }}"}
output: "{{ steps.ask.data }}"
