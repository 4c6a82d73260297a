description: For --each. One row in a thousand fails.
vars: {id: 0, name: "", city: "", amount: 0.0}
steps:
  - {name: check, action: fail, condition: id % 1000 == 7, params: {message: "no customer {{ name }}"}}
  - {name: price, action: vars.set, params: {gross: "{{ amount * 1.2 }}"}}
  - {name: label, action: vars.set, params: {label: "{{ name }} of {{ city }}"}}
output: {gross__ref: gross, label__ref: label}
