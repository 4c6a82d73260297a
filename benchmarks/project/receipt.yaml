vars:
  id: {type: int}
  name: {type: str}
  email: {type: str}
  city: {type: str}
  amount: {type: float}
  quantity: {type: int}
  day: {type: date}
  is_member: {type: bool}
steps:
  - {name: check, action: fail, condition: quantity < 1, params: {message: "order {{ id }} is empty"}}
  - {name: price, action: vars.set, params: {total: "{{ amount * quantity * (0.9 if is_member else 1) }}"}}
  - {name: label, action: vars.set, params: {label: "{{ name | upper }} of {{ city }}"}}
  - {name: receipt, action: file.write, params: {record: receipt.txt, text: "{{ label }}: {{ total }}"}}
output: {id: "{{ id }}", total: "{{ total | round(2) }}", label: "{{ label }}", day: "{{ day }}"}
