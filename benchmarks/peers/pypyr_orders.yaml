context_parser: pypyr.parser.keyvaluepairs
steps:
  - name: pypyr.steps.py
    in:
      py: |
        import csv
        rows = list(csv.DictReader(open("orders.csv", encoding="utf-8")))
        save("rows")
  - name: pypyr.steps.pype
    foreach: !py rows
    in:
      pype:
        name: pypyr_order
        useParentContext: false
        args: {row: !py i, writes: "{writes}"}
        out: output
  - name: pypyr.steps.echo
    in: {echoMe: !py 'output["id"] + 1'}
