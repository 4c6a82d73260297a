description: One shop. The column "Shop ID" feeds shop_id, and so on.
vars:
  shop_id: {type: str, required: true}
  town: {type: str, required: true}
  units: {type: int, required: true}
  unit_price: {type: float, required: true}
steps:
  - name: fetch
    notes: Stands for a slow service, which fails the first time that Torino asks.
    action: shell.run
    params:
      command: |
        sleep 0.3
        if [ {{ town }} = Torino ] && [ {{ iteration.attempt }} = 1 ]; then
          echo "the till is not answering" >&2
          exit 1
        fi
  - name: write
    action: csv.write
    params:
      record: takings.csv
      rows:
        - shop: "{{ shop_id }}"
          town: "{{ town }}"
          takings: "{{ '%.2f' | format(units * unit_price) }}"
  - params: {output: "{{ town }} is done"}
