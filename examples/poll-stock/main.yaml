description: Ask each shop for its stock, gently, and warn of those that have run out.
vars:
  api: {default: "http://127.0.0.1:8750", env: API_URL}
steps:
  - name: stock
    notes: "With `condition: True`, a shop that does not answer holds up neither the rest nor the run."
    action: http.request
    params: {url: "{{ api }}/stock/{{ item }}"}
    loop: [bath, hull, leeds, york]
    pause: 0.2
    condition: True
  - name: report
    params: {output: "{{ item.shop }}: {{ item.units or 'sold out' }}"}
    loop__ref: >-
      steps.stock.data | selectattr('status', 'eq', 'success') | map(attribute='output.json')
    pause: 0
