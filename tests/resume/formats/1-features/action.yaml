steps:
  - name: ask
    loop: [{n: "1", text: a}, {n: "2", text: b}]
    pause: 0
    action: python.call
    params: {function: "jobs:pay", args: {what: ask, row: "{{ item }}"}}
