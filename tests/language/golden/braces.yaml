steps:
  - params:
      output: {{ item }}
  - params:
      output: {{ other }}
