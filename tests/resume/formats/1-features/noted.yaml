vars: {row: null}
steps:
  - {name: ask, action: python.call, params: {function: "jobs:ask", args: {row: "{{ row }}"}}}
  - {name: note, action: file.write, params: {record: answer.txt, text: "{{ steps.ask.data }}\n"}}
output: "{{ steps.ask.data }}"
