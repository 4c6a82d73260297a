steps:
  - {name: prompt, action: file.read, params: {filename: prompt.txt}}
  - name: rows
    loop: [{n: "1", text: a}]
    pause: 0
    steps:
      - name: ask
        action: python.call
        params:
          function: jobs:pay
          args: {what: ask, row: "{{ item }}", model: "{{ steps.prompt.data }}"}
    output: "{{ steps.ask.data }}"
