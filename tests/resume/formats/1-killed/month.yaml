steps:
  - {action: pay, params: {what: "{{ who }} opens {{ item }}"}}
  - {name: close, action: pay, params: {what: "{{ who }} closes {{ item }}"}}
