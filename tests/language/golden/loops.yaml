vars:
  total: {default: 0, shared: true}
steps:
  - {loop: text}
  - {loop: 3}
  - {loop: null}
  - {where: item, pause: 1}
  - {loop: [1], parallel: 0, rate: fast, tolerate: 120%, timeout: 0, on_error: skip}
  - {loop: [1], parallel: 2, stop_when: item, until: output}
  - {loop: [1], parallel: 2, as: total}
  - {loop: [1], as: steps}
  - {loop: [1], steps: [{name: inner}], where: steps.inner.data}
  - {params: {output__ref: steps.inner.data}}
  - {action: loop.range, params: {start: 1, end: 2}}
  - {action: loop.range, params: {start: 1, end: 2}, loop: [1], steps: []}
  - {action: loop.rows, params: {rows: [], set: a=1}, steps: []}
  - {action: pipeline.run}
  - {action: pipeline.run, params: {pipeline: loop}}
  - {action: pipeline.run, params: {pipeline: loops, var_set: eu, set: "a=1, a=2"}}
