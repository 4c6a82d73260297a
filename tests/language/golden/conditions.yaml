steps:
  - condition: total >
  - condition: "{{ total }} > 3"
  - condition: "'{{ land }}' == 'FR'"
  - condition: [a, b]
  - condition: {any: []}
  - condition: {all: [{variable: a, comparator: less_then, value: 1}]}
  - condition: {variable: a, comparator: equal}
  - condition: {variable: a, comparator: blank, qualifer: not}
