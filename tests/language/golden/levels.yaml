loops:
  firms: {description: Firms, query: select 1, parallel: 2}
  unused: {query: "select {{ 1 + }}", retries: some}
steps:
  - {name: a, level: 1}
  - {name: b, level: 1, params: {output__ref: steps.a.data}}
  - {name: c}
  - {name: firms, level: 2}
  - {level: 3, in_loop: frims}
  - {level: first, in_loop: firms}
