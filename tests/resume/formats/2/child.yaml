steps:
  - params: {output: "start {{ firm }} {{ place }}"}
  - {action: fail, params: {message: not yet}, condition: firm == 'south' and n == 2 and not 'mended' | exists}
  - params: {output: "end {{ firm }} {{ place }}"}
output: "{{ n }}"
