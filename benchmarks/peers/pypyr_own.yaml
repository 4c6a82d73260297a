context_parser: pypyr.parser.keyvaluepairs
steps:
  - name: pypyr.steps.pype
    foreach: !py range(1, int(n) + 1)
    in: {pype: {name: pypyr_child, useParentContext: false, args: {i: !py i}, out: double}}
  - name: pypyr.steps.echo
    in: {echoMe: !py double // 2}
