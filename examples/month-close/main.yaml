description: Close the month for each active firm, and then report for the group.
vars:
  period: 2025-06
loops:
  firms:
    description: {en: Firms to close, it: Società da chiudere}
    database: ledger
    query: select name, rate from firms where active order by name
    key: "{{ item.name }}"
    on_error: finish
steps:
  - name: open
    level: 1
    params: {output: "Closing {{ period }}"}

  - name: balance
    in_loop: firms
    level: 2
    reread: true  # A resume must see the corrected ledger, not the sum that failed the check.
    action: sql.query
    params:
      database: ledger
      query: |
        select coalesce(sum(cents), 0) as cents from entries
        where firm = {{ item.name }} and period = {{ period }}
  - name: check
    in_loop: firms
    level: 3
    condition: steps.balance.data[0].cents != 0
    action: fail
    params: {message: "its entries are out by {{ steps.balance.data[0].cents }} cents"}
  - name: translate
    in_loop: firms
    level: 4
    action: sql.execute
    params:
      database: ledger
      query: |
        replace into closed
        select firm, period, account, round(sum(cents) * {{ item.rate }}) from entries
        where firm = {{ item.name }} and period = {{ period }} group by account
  - name: closed
    in_loop: firms
    level: 5
    params: {output: "{{ item.name }} is closed"}
  - name: left_open
    in_loop: firms
    level: 5
    run_on: failure
    params: {output: "{{ item.name }} stays open"}

  - name: group
    level: 6
    action: sql.query
    params:
      database: ledger
      query: |
        select account, sum(euro_cents) as euro_cents from closed
        where period = {{ period }} group by account order by account
  - name: report
    level: 7
    action: csv.write
    params: {rows__ref: steps.group.data, filename: "out/group_{{ period }}.csv"}
  - name: no_report
    level: 7
    run_on: failure
    params: {output: "No group report for {{ period }}"}
