description: For --each. The row whose id is 7 fails until the file "mended" exists.
vars: {id: 0}
steps:
  - {action: vars.set, params: {double: "{{ id * 2 }}"}, fail_when: id == 7 and not 'mended' | exists}
