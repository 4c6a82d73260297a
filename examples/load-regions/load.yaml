description: Check one region's feed, and stage it.
vars:
  region: {type: str, required: true}
steps:
  - name: sales
    action: csv.read
    params: {filename: "feeds/{{ region }}.csv"}
  - name: check
    condition: steps.sales.data | length == 0
    action: fail
    params: {message: "the feed of {{ region }} has no sales"}
  - name: stage
    action: csv.write
    params: {rows__ref: steps.sales.data, filename: "out/staged/{{ region }}.csv"}
