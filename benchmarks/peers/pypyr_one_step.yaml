context_parser: pypyr.parser.keyvaluepairs
steps:
  - name: pypyr.steps.echo
    in: {echoMe: "{n}"}
