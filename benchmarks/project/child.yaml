steps:
  - {action: vars.set, params: {double: "{{ item * 2 }}"}}
