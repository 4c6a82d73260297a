steps:
  - name: pypyr.steps.set
    in: {set: {double: !py i * 2}}
