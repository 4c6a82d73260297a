description: Post a correction to the ledger.
vars:
  firm: {type: str, required: true}
  period: 2025-06
  account: {type: str, required: true}
  cents: {type: int, required: true}
steps:
  - action: sql.execute
    params:
      database: ledger
      query: insert into entries values ({{ firm }}, {{ period }}, {{ account }}, {{ cents }})
